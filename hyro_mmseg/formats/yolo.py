"""Ultralytics' YOLO segmentation format: a text file of polygons for each photo."""

import shutil
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml
from PIL import Image

from hyro_mmseg import atomic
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
from hyro_mmseg.formats.writer import MAKER, Writer, regions_of
from hyro_mmseg.vocabulary import Vocabulary

if TYPE_CHECKING:
    from hyro_mmseg.apis.prediction import Prediction

_LABELS, _CLASS_LIST = 'labels', 'classes.txt'


class YoloWriter(Writer):
    """``yolo/``, with ``data.yaml``, ``labels/`` and a copy of the photos in ``images/``."""

    output = 'yolo'

    def __init__(self, folder: Path, vocabulary: Vocabulary) -> None:
        super().__init__(folder, vocabulary)
        self._refuse_foreign(self.path / 'data.yaml')

    def add(self, prediction: 'Prediction', stem: str, photo: str) -> None:
        lines = []
        for region in regions_of(prediction):
            for outline in shapes.outlines_of(region.mask):
                shares = (outline + 0.5) / region.mask.shape[::-1]
                lines.append(f'{region.id} {" ".join(f"{x:.6f}" for x in shares.flat)}\n')
        atomic.write_text(self.path / _LABELS / f'{stem}.txt', ''.join(lines))
        source = prediction.path
        if source and source.suffix.lower() in ('.jpg', '.jpeg'):
            with atomic.writing(self.path / 'images' / f'{stem}{source.suffix}') as draft:
                shutil.copyfile(source, draft)
        else:
            with atomic.writing(self.path / 'images' / f'{stem}.png') as draft:
                Image.fromarray(prediction.image).save(draft, compress_level=1)

    def close(self) -> None:
        data = {'train': 'images', 'val': 'images', 'names': dict(enumerate(self.vocabulary.names))}
        text = yaml.safe_dump(data, allow_unicode=True, sort_keys=False)
        heading = f'# Model-labelled by {MAKER}. Point val at other photos before you train.\n'
        atomic.write_text(self.path / 'data.yaml', heading + text)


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
