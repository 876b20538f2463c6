"""One result in an output folder. Its label map and ``STEM.objects.json`` are the truth."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from hyro_mmseg.errors import InputError
from hyro_mmseg.io.formats import FORMATS, writer_class
from hyro_mmseg.io.formats.objects import OBJECTS_SUFFIX, objects_text, with_stored_objects
from hyro_mmseg.io.formats.segments import CorrectedPrediction
from hyro_mmseg.io.output.manifest import Drafts, Manifest, Part, Record
from hyro_mmseg.io.photos import Picture, read_photo
from hyro_mmseg.io.rasters import open_raster
from hyro_mmseg.results.editing import renumbered
from hyro_mmseg.results.prediction import LABELS_SUFFIX, MAP_SUFFIX, Prediction, save_labels
from hyro_mmseg.utils.hashes import file_digest, hash_values
from hyro_mmseg.vocabulary import IGNORE_INDEX, Vocabulary

PAINTED_SUFFIX = '.painted.png'
LABELS, OVERLAY, PHOTO = 'labels', 'overlay', 'photo'  # The other parts are named after formats.


class Entry:
    """A photo, a raster or a frame, as its files were when the entry was made.

    Attributes:
        name: What the exports call its photo.
        labels: Its label map, if it has one yet. Of a raster's two, the one edited last counts.
        in_windows: That label map is a GeoTIFF, which may be too large to read whole.
        classes: What the numbers in that label map mean.
        fits: Those classes are the folder's.
        current: The folder's present request drafted it.
        version: A hash of the label map and the objects, or '' if there is no label map.
        edited: Those of the two files that another program has changed.
        checked: A person has corrected or ticked it.
    """

    def __init__(self, manifest: Manifest, record: Record) -> None:
        self._manifest, self.record, self.stem = manifest, record, record.stem
        png, tif, objects = (self.stem + end for end in (LABELS_SUFFIX, MAP_SUFFIX, OBJECTS_SUFFIX))
        hashes = record.hashes
        names = [png, objects, tif] if tif in hashes else [png, objects]
        now = {name: manifest.digest(f'{manifest.folder}/{name}') for name in names}
        edited = {name for name in names if now[name] not in ('', hashes.get(name))}
        self.in_windows = bool(now.get(tif)) and not now[png]
        if tif in edited and now[png]:
            shown = _version([now[png], now[objects]])
            self.in_windows = png not in edited or record.made.get('geotiff', '').startswith(shown)
        name, self.name = tif if self.in_windows else png, record.name or self.stem
        self.labels = manifest.folder / name if now[name] else None
        self.classes, self.fits = manifest.names(record.classes), manifest.fits(record)
        self.version = _version([now[name], now[objects]]) if self.labels else ''
        self.edited = edited & {name, objects} if self.labels else set()
        self.corrected = bool(self.labels and (record.corrected or edited))
        self.ticked = bool(self.labels) and record.ticked == self.version
        self.checked = self.corrected or self.ticked
        is_asked = record.request == manifest.header.request.get('key')
        self.current = bool(self.labels) and self.fits and is_asked

    @property
    def photo(self) -> Path | None:
        """Where its photo was last seen."""
        return self._manifest.source(self.record)

    def picture(self) -> Picture | None:
        """Read its photo. If that is gone, an export may have a copy of it."""
        files, folder = self.record.files, self._manifest.folder
        parts = (part for part in files if part in FORMATS and writer_class(part).copies_photos)
        copies = (folder / n for part in parts for n in files[part] if not n.endswith('.txt'))
        path = self._manifest.photo(self.record) or next(filter(Path.is_file, copies), None)
        if not path:
            return None
        bands = self.record.bands if path == self.photo else ()
        picture = read_photo(path, bands, say=lambda _: None)
        return picture if self.photo else replace(picture, path=None)

    def read(self, picture: Picture | None = None) -> Prediction:
        """Its labels and objects in the folder's classes. Without a picture, its photo is black."""
        result = renumbered(self.read_own(), self._manifest.vocabulary)
        if picture and picture.pixels.shape[:2] != result.labels.shape:
            raise InputError(f'{self.labels} no longer has the size of its photo.')
        if picture:
            result = replace(result, image=picture.pixels, alpha=picture.alpha, path=picture.path)
        return CorrectedPrediction(**vars(result)) if self.corrected else result

    def read_own(self) -> Prediction:
        """Its labels and objects in its own classes.

        Each pixel gets its class's mean confidence, or 1 if only a correction shows the class.
        """
        from hyro_mmseg.io.datasets.masks import read_mask

        path, names = self.labels, self.classes
        if not path:
            raise InputError(f'{self.name} is not labelled yet.')
        if not names:
            raise InputError(f'The classes of {path} are not known. Label its photo again.')
        unlabelled = 255 if len(names) <= 255 else IGNORE_INDEX
        ids: np.ndarray | None
        if self.in_windows:
            with open_raster(path) as raster:
                raster.check_fits_in_memory()
                ids = np.ma.filled(raster.read_values().astype(np.int64), unlabelled)
        else:
            ids, _, greys = read_mask(path)
            allowed = {*range(len(names)), unlabelled}
            if ids is not None and greys is not None and {*greys} <= allowed:
                ids = greys[ids]  # Saving a grey picture with a palette can renumber it.
        if ids is None or ((ids != unlabelled) & ((ids < 0) | (ids >= len(names)))).any():
            raise InputError(f'{path} holds values that are not class indices below {len(names)}.')
        labels = np.where(ids == unlabelled, IGNORE_INDEX, ids.astype(np.int64))
        means = [self.record.confidences.get(str(index), 1) for index in range(len(names))]
        confidence = np.array(means, np.float32).take(labels, mode='clip')
        black = np.broadcast_to(np.uint8(0), (*labels.shape, 3))
        vocabulary = Vocabulary(names, names, tuple(range(len(names))))
        result = Prediction(labels, None, black, vocabulary, None, confidence)
        objects = self._manifest.folder / f'{self.stem}{OBJECTS_SUFFIX}'
        return with_stored_objects(result, objects) if objects.is_file() else result

    def painted(self) -> np.ndarray | None:
        """The pixels that a person set: all if another program did, and ``None`` for a draft."""
        path = self._manifest.folder / f'{self.stem}{PAINTED_SUFFIX}'
        if self.corrected and not self.edited:
            with suppress(OSError), Image.open(path) as file:
                return np.array(file.convert('1'))
        return np.ones(self.read_own().labels.shape, bool) if self.corrected else None

    def replace_labels(
        self, result: Prediction, painted: np.ndarray | None, corrected: bool, ticked: bool = False
    ) -> 'Entry':
        """Put labels in the folder's classes in the place of its own, whoever wrote those.

        The caller holds the lock, and has read the labels that are replaced.
        """
        manifest, files, new = self._manifest, dict(self.record.files), result.names
        if self.in_windows:  # Its edits are in the new labels, so it may be made again.
            name = f'{self.stem}{MAP_SUFFIX}'
            files['geotiff'] = {name: manifest.digest(manifest.folder / name)}
        old = self.classes
        means = {old[int(index)]: mean for index, mean in self.record.confidences.items() if old}
        with manifest.drafting() as drafts:
            write_labels(result, manifest.folder / self.stem, drafts[LABELS], corrected, painted)
            changed = replace(
                self.record,
                files=files,
                classes=manifest.header.classes,
                confidences={str(new.index(name)): means[name] for name in means if name in new},
                corrected=corrected,
                ticked=draft_version(drafts) if ticked else '',
            )
            manifest.commit(changed, drafts, force=[LABELS])
        return entry_for(manifest, self.stem)


def entry_for(manifest: Manifest, stem: str) -> Entry:
    """A result as it is now. A stem without a record has no classes, and so cannot be read."""
    with manifest.locked():
        return Entry(manifest, manifest.get(stem) or Record(stem))


def all_entries(manifest: Manifest) -> list[Entry]:
    """An entry for each record, oldest first. That of a video has no labels of its own."""
    return [Entry(manifest, record) for record in manifest.records.values()]


def write_labels(
    prediction: Prediction, stem: Path, part: Part, corrected: bool, painted: np.ndarray | None
) -> None:
    """Write the label map first. Its notes say what it shows, should the manifest be lost."""
    notes = {
        'classes': json.dumps(prediction.names),
        'confidence': json.dumps(prediction.class_confidences),
    }
    with part.writing(Path(f'{stem}{LABELS_SUFFIX}')) as draft:
        save_labels(prediction.labels, len(prediction.names), draft, {} if corrected else notes)
    if painted is not None:
        with part.writing(Path(f'{stem}{PAINTED_SUFFIX}')) as draft:
            Image.fromarray(painted.astype(bool)).save(draft)
    if prediction.objects is not None:
        part.write_text(Path(f'{stem}{OBJECTS_SUFFIX}'), objects_text(prediction))


def draft_version(drafts: Drafts) -> str:
    """The version that a result will have once these drafts are in place."""
    labels = drafts.get(LABELS)
    files = labels.drafts if labels and labels.drafts else drafts['geotiff'].drafts
    return _version([file_digest(files[n]) for n in files if not n.endswith(PAINTED_SUFFIX)])


def _version(digests: Iterable[str]) -> str:
    return hash_values(sorted(filter(None, digests)))
