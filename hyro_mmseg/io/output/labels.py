"""The files that are a result's truth: its label map, and ``STEM.objects.json`` beside it."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from hyro_mmseg.errors import InputError
from hyro_mmseg.io.formats.objects import OBJECTS_SUFFIX, objects_text, with_stored_objects
from hyro_mmseg.io.output.manifest import Drafts, Manifest, Part, Record
from hyro_mmseg.io.rasters import open_raster
from hyro_mmseg.results.prediction import LABELS_SUFFIX, MAP_SUFFIX, Prediction, save_labels
from hyro_mmseg.utils.hashes import file_digest, hash_values
from hyro_mmseg.vocabulary import IGNORE_INDEX, Vocabulary

PAINTED_SUFFIX = '.painted.png'
LABELS, OVERLAY, PHOTO = 'labels', 'overlay', 'photo'  # The other parts are named after formats.


class Stored(NamedTuple):
    """A result's files as they are now.

    Attributes:
        name: The label map, or '' if there is none.
        version: A hash of the label map and the objects.
        edited: Those of the two that another program has changed.
    """

    name: str = ''
    version: str = ''
    edited: tuple[str, ...] = ()
    corrected: bool = False
    ticked: bool = False

    @property
    def checked(self) -> bool:
        return self.corrected or self.ticked


def stored(manifest: Manifest, record: Record) -> Stored:
    """Look at a result's files. Of a raster's two label maps, the one edited last counts."""
    png, tif, objects = (record.stem + end for end in (LABELS_SUFFIX, MAP_SUFFIX, OBJECTS_SUFFIX))
    hashes, name = record.hashes, png
    names = [png, objects, tif] if tif in hashes else [png, objects]
    now = {one: manifest.digest(f'{manifest.folder}/{one}') for one in names}
    edited = {one for one in names if now[one] not in ('', hashes.get(one))}
    if now.get(tif):
        follows_png = record.made.get('geotiff', '').startswith(_version([now[png], now[objects]]))
        if not now[png] or (tif in edited and (follows_png or png not in edited)):
            name = tif
    if not now[name]:
        return Stored()
    version = _version([now[name], now[objects]])
    changed = tuple(one for one in (name, objects) if one in edited)
    corrected = record.corrected or bool(edited)
    return Stored(name, version, changed, corrected, record.ticked == version)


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


def replace_labels(
    manifest: Manifest,
    record: Record,
    prediction: Prediction,
    painted: np.ndarray | None,
    corrected: bool,
    ticked: bool = False,
) -> None:
    """Put labels in the folder's classes in place of a result's, whoever wrote those.

    The caller holds the lock, and has read the labels that are replaced.
    """
    files, now = dict(record.files), stored(manifest, record)
    if now.name.endswith(MAP_SUFFIX):  # Its edits are in the new labels, so it may be made again.
        files['geotiff'] = {now.name: manifest.digest(manifest.folder / now.name)}
    old, new = manifest.names(record.classes), prediction.names
    means = {old[int(index)]: mean for index, mean in record.confidences.items() if old}
    with manifest.drafting() as drafts:
        write_labels(prediction, manifest.folder / record.stem, drafts[LABELS], corrected, painted)
        changed = replace(
            record,
            files=files,
            classes=manifest.header.classes,
            confidences={str(new.index(name)): means[name] for name in means if name in new},
            corrected=corrected,
            ticked=draft_version(drafts) if ticked else '',
        )
        manifest.commit(changed, drafts, force=[LABELS])


def read_painted(manifest: Manifest, record: Record, now: Stored) -> np.ndarray | None:
    """The pixels that a person set, if they were saved with these very labels."""
    with suppress(OSError), Image.open(manifest.folder / f'{record.stem}{PAINTED_SUFFIX}') as file:
        return None if now.edited else np.array(file.convert('1'))
    return None


def read_labels(manifest: Manifest, record: Record, name: str) -> Prediction:
    """Read a label map with its own classes and its objects, over a black photo.

    Each pixel gets its class's mean confidence, or 1 if only a correction shows the class.
    """
    from hyro_mmseg.io.datasets.masks import read_mask

    path, names = manifest.folder / name, manifest.names(record.classes)
    if not names:
        raise InputError(f'The classes of {path} are not known. Label its photo again.')
    unlabelled = 255 if len(names) <= 255 else IGNORE_INDEX
    ids: np.ndarray | None
    if name.endswith(MAP_SUFFIX):
        with open_raster(path) as raster:
            raster.check_fits_in_memory()
            ids = np.ma.filled(raster.read_values().astype(np.int64), unlabelled)
    else:
        ids, _, greys = read_mask(path)
        if ids is not None and greys is not None and {*greys} <= {*range(len(names)), unlabelled}:
            ids = greys[ids]  # Saving a grey picture with a palette can renumber it.
    if ids is None or ((ids != unlabelled) & ((ids < 0) | (ids >= len(names)))).any():
        raise InputError(f'{path} holds values that are not class indices below {len(names)}.')
    labels = np.where(ids == unlabelled, IGNORE_INDEX, ids.astype(np.int64))
    means = np.array([record.confidences.get(str(i), 1) for i in range(len(names))], np.float32)
    black = np.broadcast_to(np.uint8(0), (*labels.shape, 3))
    vocabulary = Vocabulary(names, names, tuple(range(len(names))))
    result = Prediction(labels, None, black, vocabulary, None, means.take(labels, mode='clip'))
    path = manifest.folder / f'{record.stem}{OBJECTS_SUFFIX}'
    return with_stored_objects(result, path) if path.is_file() else result


def _version(digests: Iterable[str]) -> str:
    return hash_values(sorted(filter(None, digests)))
