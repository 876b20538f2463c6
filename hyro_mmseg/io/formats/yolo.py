"""Ultralytics' YOLO segmentation format: a text file of polygons for each photo."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import quote

import numpy as np
import yaml

from hyro_mmseg.errors import first_few
from hyro_mmseg.io.formats import shapes
from hyro_mmseg.io.formats.export import Export, ExportEntry, Shape, Size
from hyro_mmseg.io.formats.paths import locate, split_path
from hyro_mmseg.io.formats.segments import Segment, foreground_segments
from hyro_mmseg.io.formats.text import read_text, read_yaml, reading, tidy
from hyro_mmseg.io.formats.writer import (
    JPEG_SUFFIXES,
    MAKER,
    Files,
    ListedPhoto,
    Writer,
    copy_photo,
)
from hyro_mmseg.results.prediction import Prediction
from hyro_mmseg.vocabulary import BACKGROUND, IGNORE_INDEX

IMAGES, LABELS, CLASS_LIST = 'images', 'labels', 'classes.txt'
_SPLITS = ('train', 'val', 'validation', 'test')
_RESULTS = 'runs'  # Ultralytics saves its predictions there, as label files.
# What Ultralytics takes for a photo.
_SUFFIXES = ('.avif', '.bmp', '.heic', '.heif', '.jpeg', '.jpg', '.png', '.tif', '.tiff', '.webp')
_VAL_SHARE = 0.2
_HAS_BACKGROUND = 'has_background'
_BREAKS_A_LIST = re.compile('[\x00-\x1f\x85\u2028\u2029\ud800-\udfff]')
_TRAINING_SIDE = 640  # Ultralytics shrinks photos to this, so finer detail in a polygon is lost.
_WITHIN_PIXEL = 0.45  # Some readers round a corner, and others round it down.


class YoloWriter(Writer):
    """``yolo/``, with ``data.yaml``, two lists of photos, ``labels/`` and copies in ``images/``."""

    output = 'yolo'
    companions = ('yolo/data.yaml', 'yolo/train.txt', 'yolo/val.txt')
    needs_photos = copies_photos = True

    def photo_paths(self, stem: str, source: Path | None) -> list[Path]:
        labels, image = self._label_path(stem), self._image_path(stem, source)
        return [labels] if _is_same_file(image, source) else [labels, image]

    def write_photo(self, prediction: Prediction, stem: str, files: Files) -> None:
        background = self.vocabulary.background
        lines = []
        for segment in foreground_segments(prediction):
            index = segment.label - (background is not None and background < segment.label)
            for shape in self._shapes(segment, prediction.labels):
                lines.append(f'{index} {" ".join(f"{x:.6f}" for x in shape.flat)}\n')
        files.write_text(self._label_path(stem), ''.join(lines))
        if not _is_same_file(image := self._image_path(stem, prediction.path), prediction.path):
            copy_photo(prediction, image, files)

    def describe(self, prediction: Prediction) -> str:
        return self._suffix_of_copy(prediction.path)

    def write_listing(self, photos: Sequence[ListedPhoto], files: Files) -> None:
        """Write ``data.yaml``, and the lists of photos to train and to validate on."""
        draws = {
            f'./{image.relative_to(self.path).as_posix()}\n': _draw_lot(photo)
            for photo in photos
            if (image := self._listed_image(photo))
        }
        lines = sorted(draws, key=lambda line: (draws[line], line))
        count = sum(lot < _VAL_SHARE for lot in draws.values())
        # Ultralytics needs a photo in each split, which the lots of a few photos may not give it.
        count = min(max(1, count), len(lines) - 1)
        files.write_text(self.path / 'val.txt', ''.join(sorted(lines[:count])))
        files.write_text(self.path / 'train.txt', ''.join(sorted(lines[count:])))

        background = self.vocabulary.background
        names = [name for index, name in enumerate(self.vocabulary.names) if index != background]
        settings: dict[str, object] = {
            'train': 'train.txt',
            'val': 'val.txt' if count > 0 else 'train.txt',
            'names': dict(enumerate(names)),
        }
        if background is not None:  # For our reader. To Ultralytics, all the rest is background.
            settings[_HAS_BACKGROUND] = True
        text = yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
        files.write_text(self.path / 'data.yaml', f'# Model-labelled by {MAKER}.\n{text}')

    def _shapes(self, segment: Segment, labels: np.ndarray) -> list[np.ndarray]:
        return _polygons(segment, labels)

    def _listed_image(self, photo: ListedPhoto) -> Path | None:
        """Find a photo in ``images/``. If it has moved, its suffix is no longer known."""
        suffixes = (photo.data, '.png', '.jpg', '.jpeg', '.JPG', '.JPEG')
        paths = (self.path / IMAGES / f'{_safe_stem(photo.stem)}{suffix}' for suffix in suffixes)
        return next(filter(Path.is_file, paths), None)

    def _label_path(self, stem: str) -> Path:
        return self.path / LABELS / f'{_safe_stem(stem)}.txt'

    def _image_path(self, stem: str, source: Path | None) -> Path:
        return self.path / IMAGES / f'{_safe_stem(stem)}{self._suffix_of_copy(source)}'

    def _suffix_of_copy(self, source: Path | None) -> str:
        """A JPEG stays one, and a photo already in ``images/`` is used. Others become PNG."""
        is_here = source and source.resolve().is_relative_to((self.path / IMAGES).resolve())
        if source and (is_here or source.suffix.lower() in JPEG_SUFFIXES):
            return source.suffix
        return '.png'


class YoloBoxWriter(YoloWriter):
    """The same data set for a detector: a box for each object, or for each part of a class."""

    output = 'yolo-boxes'
    companions = ('yolo-boxes/data.yaml', 'yolo-boxes/train.txt', 'yolo-boxes/val.txt')

    def _shapes(self, segment: Segment, labels: np.ndarray) -> list[np.ndarray]:
        from scipy import ndimage

        parts = segment.crop.astype(int)
        if segment.number is None:
            parts, _ = ndimage.label(parts, np.ones((3, 3)))
        boxes = []
        for rows, columns in ndimage.find_objects(parts):
            corners = np.add(
                [[columns.start, rows.start], [columns.stop, rows.stop]], segment.box[:2]
            )
            boxes.append(np.stack([corners.mean(0), np.ptp(corners, 0)]) / segment.shape[::-1])
        return boxes


def _draw_lot(photo: ListedPhoto) -> float:
    """A number from 0 to 1 that stays with a photo, whichever others come and go."""
    digest = hashlib.sha256((photo.content or photo.stem).encode(errors='replace')).digest()
    return int.from_bytes(digest[:4], 'big') / 2**32


def _safe_stem(stem: str) -> str:
    """Rename what Ultralytics would misread.

    It looks for a label beside the last folder called ``images``, so a user's own folder of that
    name becomes ``_images``. It reads lists of photos as lines of UTF-8, so any character that
    would break those is percent-encoded.
    """
    stem = re.sub(rf'(?<![^/])(?=_*{IMAGES}/)', '_', stem)
    return _BREAKS_A_LIST.sub(lambda match: quote(match[0], errors='surrogateescape'), stem)


def _is_same_file(path: Path, source: Path | None) -> bool:
    return source is not None and source.resolve() == path.resolve()


def _polygons(segment: Segment, labels: np.ndarray) -> list[np.ndarray]:
    """One polygon for an object, or one for each part of a class, with corners from 0 to 1."""
    # A simplified polygon could stray onto unlabelled pixels.
    is_exact = (labels[segment.window] == IGNORE_INDEX).any()
    tolerance = 0 if is_exact else max(1, max(segment.shape) / _TRAINING_SIDE)
    polygons = shapes.outlines(segment.crop, tolerance)
    if segment.number is not None:
        height, width = segment.crop.shape  # Its box stands in for an object too thin to outline.
        polygons = [shapes.joined(polygons or [shapes.rectangle(0, 0, width - 1, height - 1)])]
    return [
        (polygon + segment.box[:2] + _WITHIN_PIXEL) / segment.shape[::-1] for polygon in polygons
    ]


def read(path: Path) -> Export | None:
    """Read the splits of a ``data.yaml``, or else every ``labels`` folder beside or below it."""
    settings = read_yaml(path)
    if not (isinstance(settings, dict) and 'names' in settings):
        return None
    with reading(path):
        splits = _labels_by_split(settings, Path(os.path.abspath(path.parent)))
    if not (files := sorted(set().union(*splits.values()))):
        return _read_labels(path, _labels_below(path.parent), settings)
    export = _read_labels(path, files, settings)
    if empty := [split for split, own in splits.items() if not own]:
        export.notes[f'splits without labels ({first_few(empty)}), skipped'] = len(empty)
    return export


def read_folder(folder: Path) -> Export | None:
    """Read the label files of a folder that is, holds or lies in one called ``labels``."""
    if not (files := _labels_below(folder)):
        return None
    for above in (folder.absolute(), *folder.absolute().parents[:2]):
        if (path := above / 'data.yaml').is_file():
            return _read_labels(folder, files, read_yaml(path))
        if (path := above / CLASS_LIST).is_file():
            return _read_labels(folder, files, {'names': read_text(path).strip().splitlines()})
    return _read_labels(folder, files, {'names': []})


def _read_labels(path: Path, files: Sequence[Path], settings: Mapping) -> Export:
    with reading(f'The class list of {path}'):
        names = _numbered_names(settings)
    export = Export('YOLO', path, list(dict.fromkeys(names.values())), ordered=False)
    if _HAS_BACKGROUND in settings and BACKGROUND not in export.names:
        export.names.append(BACKGROUND)
    for file in files:
        name = os.path.relpath(file, path if path.is_dir() else path.parent)
        export.entries.append(entry := ExportEntry(name))
        if not file.is_file():
            export.notes['photos without a label file, which Ultralytics takes as empty'] += 1
            continue
        for number, line in enumerate(read_text(file).splitlines(), 1):
            if line.strip():
                where = f'{file}, line {number},'
                with reading(where):
                    entry.shapes.append(_shape(line, names, 'kpt_shape' in settings, where))
        skipped = 'poses' if 'kpt_shape' in settings else 'boxes'
        export.notes[f'{skipped} without a mask, left unlabelled'] += sum(
            shape.label is None for shape in entry.shapes
        )
    export.notes = +export.notes
    return export


def _numbered_names(settings: Mapping) -> dict[int, str]:
    listed = settings['names']
    if not isinstance(listed, list | dict):
        raise ValueError('its "names" are not a list')
    pairs = enumerate(listed) if isinstance(listed, list) else listed.items()
    return dict(sorted((int(index), tidy(name)) for index, name in pairs))


def _shape(line: str, names: Mapping[int, str], is_pose: bool, where: str) -> Shape:
    """Read a class and its polygon, box or pose. A model's confidence may follow them."""
    number, *values = line.split()
    index = int(re.sub(r'\.0*$', '', number))  # NumPy writes a class as 0.0.
    points = shapes.as_points(values[:4] if is_pose else values[: len(values) // 2 * 2])
    if len(points) < 2 or np.abs(points - 0.5).max() > 1:
        raise ValueError('it should hold three or more points, each from 0 to 1')
    if len(points) == 2:
        centre, sides = points
        box = shapes.rectangle(*(centre - sides / 2), *(centre + sides / 2))
        return Shape(None, partial(_draw, box), where)
    if names and index not in names:
        raise ValueError(f'no class has the number {index}')
    return Shape(names.get(index, index), partial(_draw, points), where)


def _draw(shares: np.ndarray, size: Size) -> np.ndarray:
    return shapes.fill_with_outline(shares * size[::-1], size)


def _labels_below(folder: Path) -> list[Path]:
    """The label files of a folder that is, holds or lies in one called ``labels``."""
    inside = LABELS in folder.absolute().parts[-2:]
    files = folder.rglob('[!.]*.txt' if inside else f'{LABELS}/**/[!.]*.txt')
    return sorted(
        {
            file
            for file in files
            if file.name != CLASS_LIST
            and _RESULTS not in file.relative_to(folder).as_posix().split(LABELS)[0].split('/')
        }
    )


def _labels_by_split(settings: Mapping, folder: Path) -> dict[str, set[Path]]:
    """The label file of each photo in each split of a ``data.yaml`` that lies in ``folder``.

    A photo without objects needs no label file, so some of these may not exist. A split with none
    at all has not been labelled, and is given as empty.
    """
    roots = [folder]
    if given := split_path(written := settings.get('path') or ''):
        moved = (above for above in folder.parents if above.name == given[-1])
        roots = [*filter(None, [locate(written, folder)]), Path(written).absolute(), folder, *moved]
    found = {}
    for split in (settings.get(name) or [] for name in _SPLITS):
        for place in [split] if isinstance(split, str) else split:
            choices = (set(_labels_in(place, root)) for root in roots)
            found[place] = next((own for own in choices if any(map(Path.is_file, own))), set())
    return found


def _labels_in(split: str, root: Path) -> Iterator[Path]:
    """``split`` names a folder of photos, or a text file that lists them."""
    if (place := locate(split, root)) and place.is_file():
        for line in filter(None, map(str.strip, read_text(place).splitlines())):
            if photo := locate(line, place.parent) or locate(line, root):
                yield _label_file(photo)
            else:  # An export may come without its photos.
                written = _label_file(Path(*split_path(line)))
                yield locate(str(written), root) or root / written
        return
    photos = place.rglob('[!.]*') if place else ()
    yield from (_label_file(photo) for photo in photos if photo.suffix.lower() in _SUFFIXES)
    written = place or Path(*split_path(split))
    if (folder := _label_folder(written)) == written:
        return
    if labels := folder if place else locate(str(folder), root):
        yield from (path for path in labels.rglob('[!.]*.txt') if path.name != CLASS_LIST)


def _label_file(photo: Path) -> Path:
    return _label_folder(photo.parent) / f'{photo.stem}.txt'


def _label_folder(photos: Path) -> Path:
    """The last folder called ``images`` becomes ``labels``."""
    parts = list(photos.parts)
    if places := [index for index, part in enumerate(parts) if part.lower() == IMAGES]:
        above = Path(*parts[: places[-1]])
        return (locate(LABELS, above) or above / LABELS).joinpath(*parts[places[-1] + 1 :])
    return photos
