"""Ultralytics' YOLO segmentation format: a text file of polygons for each photo."""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from PIL import Image

from hyro_mmseg._prediction import Prediction
from hyro_mmseg.formats import shapes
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

_LABELS, _CLASS_LIST = 'labels', 'classes.txt'


class YoloWriter(Writer):
    """``yolo/``, with ``data.yaml``, ``labels/`` and a copy of the photos in ``images/``."""

    output = 'yolo'
    companions = ('yolo/data.yaml',)

    def photo_paths(self, stem: str, source: Path | None) -> list[Path]:
        labels, image = self.path / _LABELS / f'{stem}.txt', self._image_path(stem, source)
        return [labels, image] if image else [labels]

    def write_photo(self, prediction: Prediction, stem: str, files: Files) -> None:
        lines = []
        for region in regions_of(prediction):
            for outline in shapes.outlines_of(region.mask):
                shares = (outline + 0.5) / region.mask.shape[::-1]
                lines.append(f'{region.id} {" ".join(f"{x:.6f}" for x in shares.flat)}\n')
        files.write_text(self.path / _LABELS / f'{stem}.txt', ''.join(lines))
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
    """Read a ``data.yaml``, and every ``labels`` folder beside or below it."""
    data = read_yaml(path)
    if not (isinstance(data, dict) and 'names' in data):
        return None
    return _read_labels(path, path.parent, _names(path, data))


def read_folder(folder: Path) -> Export | None:
    """Read the label files of a folder that is, holds or lies in one called ``labels``."""
    if not _label_files(folder):
        return None
    for above in (folder.absolute(), *folder.absolute().parents[:2]):
        if (path := above / 'data.yaml').is_file():
            return _read_labels(folder, folder, _names(path, read_yaml(path)))
        if (path := above / _CLASS_LIST).is_file():
            with reading(path):
                names = [tidy(line) for line in read_text(path).strip().splitlines()]
            return _read_labels(folder, folder, dict(enumerate(names)))
    return _read_labels(folder, folder, {})


def _names(path: Path, data: Any) -> dict[int, str]:
    with reading(path):
        names = data['names']
        pairs = enumerate(names) if isinstance(names, list) else names.items()
        return dict(sorted((int(index), tidy(name)) for index, name in pairs))


def _label_files(folder: Path) -> list[Path]:
    inside = _LABELS in folder.absolute().parts[-2:]
    files = folder.rglob('[!.]*.txt' if inside else f'{_LABELS}/**/[!.]*.txt')
    return sorted({file for file in files if file.name != _CLASS_LIST})


def _read_labels(path: Path, folder: Path, names: dict[int, str]) -> Export:
    export = Export('YOLO', path, list(dict.fromkeys(names.values())), ordered=False)
    for file in _label_files(folder):
        export.entries.append(entry := Entry(file.relative_to(folder).as_posix()))
        for number, line in enumerate(read_text(file).splitlines(), 1):
            if not line.strip():
                continue
            with reading(where := f'{file}, line {number},'):
                index, *values = line.split()
                if len(values) == 4:
                    export.notes['boxes without a mask, skipped'] += 1
                    continue
                points = shapes.points_of(values)
                if len(points) < 3 or np.abs(points - 0.5).max() > 1:
                    raise ValueError('it should hold three or more points, each from 0 to 1')
                if names and int(index) not in names:
                    raise ValueError(f'no class has the number {index}')
                label = names.get(int(index), int(index))
                entry.shapes.append(Shape(label, partial(_draw, points), where))
    return export


def _draw(shares: np.ndarray, size: Size) -> np.ndarray:
    return shapes.fill_with_outline(shares * size[::-1], size)
