"""Ultralytics' YOLO segmentation format: a text file of polygons for each photo."""

import os
import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from hyro_mmseg._prediction import Prediction
from hyro_mmseg.formats import shapes
from hyro_mmseg.formats._yolo_layout import CLASS_LIST, LABELS, labels_below, labels_of_splits
from hyro_mmseg.formats.export import (
    Entry,
    Export,
    Shape,
    Size,
    read_text,
    read_yaml,
    reading,
    tidy,
)
from hyro_mmseg.formats.writer import MAKER, Files, Listed, Writer, regions_of


class YoloWriter(Writer):
    """``yolo/``, with ``data.yaml``, ``labels/`` and a copy of the photos in ``images/``."""

    output = 'yolo'
    companions = ('yolo/data.yaml',)

    def photo_paths(self, stem: str, source: Path | None) -> list[Path]:
        labels, image = self.path / LABELS / f'{stem}.txt', self._image_path(stem, source)
        return [labels, image] if image else [labels]

    def write_photo(self, prediction: Prediction, stem: str, files: Files) -> None:
        lines = []
        for region in regions_of(prediction):
            for outline in shapes.outlines_of(region.mask):
                shares = (outline + 0.5) / region.mask.shape[::-1]
                lines.append(f'{region.id} {" ".join(f"{x:.6f}" for x in shares.flat)}\n')
        files.write_text(self.path / LABELS / f'{stem}.txt', ''.join(lines))
        if image := self._image_path(stem, prediction.path):
            with files.writing(image) as draft:
                if prediction.path and image.suffix != '.png':
                    shutil.copyfile(prediction.path, draft)
                else:
                    Image.fromarray(prediction.image).save(draft, compress_level=1)

    def write_listing(self, photos: Sequence[Listed], files: Files) -> None:
        data = {'train': 'images', 'val': 'images', 'names': dict(enumerate(self.vocabulary.names))}
        text = yaml.safe_dump(data, allow_unicode=True, sort_keys=False)
        heading = f'# Model-labelled by {MAKER}. Point val at other photos before you train.\n'
        files.write_text(self.path / 'data.yaml', heading + text)

    def close(self) -> None:
        self._refuse_foreign(self.path / 'data.yaml')
        super().close()

    def _image_path(self, stem: str, source: Path | None) -> Path | None:
        """Where a photo's copy goes, or ``None`` if the photo already lies there."""
        path = self.path / 'images' / stem
        if source and source.resolve() == Path(f'{path}{source.suffix}').resolve():
            return None
        is_jpeg = source and source.suffix.lower() in ('.jpg', '.jpeg')
        return Path(f'{path}{source.suffix if source and is_jpeg else ".png"}')


def read(path: Path) -> Export | None:
    """Read the splits of a ``data.yaml``, or else every ``labels`` folder beside or below it."""
    settings = read_yaml(path)
    if not (isinstance(settings, dict) and 'names' in settings):
        return None
    with reading(path):
        files = labels_of_splits(settings, path.parent) or labels_below(path.parent)
    return _read_labels(path, files, settings)


def read_folder(folder: Path) -> Export | None:
    """Read the label files of a folder that is, holds or lies in one called ``labels``."""
    if not (files := labels_below(folder)):
        return None
    for above in (folder.absolute(), *folder.absolute().parents[:2]):
        if (path := above / 'data.yaml').is_file():
            return _read_labels(folder, files, read_yaml(path))
        if (path := above / CLASS_LIST).is_file():
            return _read_labels(folder, files, {'names': read_text(path).strip().splitlines()})
    return _read_labels(folder, files, {'names': []})


def _read_labels(path: Path, files: Sequence[Path], settings: Mapping) -> Export:
    with reading(f'The class list of {path}'):
        listed = settings['names']
        pairs = enumerate(listed) if isinstance(listed, list) else listed.items()
        names = dict(sorted((int(index), tidy(name)) for index, name in pairs))
    export = Export('YOLO', path, list(dict.fromkeys(names.values())), ordered=False)
    for file in files:
        name = os.path.relpath(file, path if path.is_dir() else path.parent)
        export.entries.append(entry := Entry(name))
        if not file.is_file():
            export.notes['photos without a label file, which Ultralytics takes as empty'] += 1
            continue
        for number, line in enumerate(read_text(file).splitlines(), 1):
            if line.strip():
                where = f'{file}, line {number},'
                with reading(where):
                    entry.shapes.append(_shape_of(line, names, 'kpt_shape' in settings, where))
        skipped = 'poses' if 'kpt_shape' in settings else 'boxes'
        export.notes[f'{skipped} without a mask, left unlabelled'] += sum(
            shape.label is None for shape in entry.shapes
        )
    export.notes = +export.notes
    return export


def _shape_of(line: str, names: Mapping[int, str], is_pose: bool, where: str) -> Shape:
    """Read a class and its polygon, box or pose. A model's confidence may follow them."""
    index, *values = line.split()
    points = shapes.points_of(values[:4] if is_pose else values[: len(values) // 2 * 2])
    if len(points) < 2 or np.abs(points - 0.5).max() > 1:
        raise ValueError('it should hold three or more points, each from 0 to 1')
    if len(points) == 2:
        centre, sides = points
        box = shapes.rectangle(*(centre - sides / 2), *(centre + sides / 2))
        return Shape(None, partial(_draw, box), where)
    if names and int(index) not in names:
        raise ValueError(f'no class has the number {index}')
    return Shape(names.get(int(index), int(index)), partial(_draw, points), where)


def _draw(shares: np.ndarray, size: Size) -> np.ndarray:
    return shapes.fill_with_outline(shares * size[::-1], size)
