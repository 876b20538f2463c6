"""Scoring label maps that another method has saved."""

from pathlib import Path

import numpy as np
import torch

from hyro_mmseg.datasets.class_list import read_class_list
from hyro_mmseg.datasets.labels import LabelCoding, numbered
from hyro_mmseg.datasets.source import Source
from hyro_mmseg.datasets.transforms import load_pair
from hyro_mmseg.errors import InputError, first_few
from hyro_mmseg.evaluation.metric import OpenVocabIoUMetric
from hyro_mmseg.progress import progress_bar
from hyro_mmseg.vocabulary import IGNORE_INDEX

_CLASS_LISTS = ('classes.json', 'classes.txt')
_NODATA = (255, IGNORE_INDEX)  # in the label map of a raster


def score_saved(source: Source, folder: Path, limit: int | None = None) -> tuple[dict, list]:
    """Score ``NAME.png`` or ``NAME.labels.png`` (or ``.tif``) of each photo, and each class too."""
    pairs, coding = source.require_complete().pairs[:limit], _coding(source, folder)
    paths = [_label_map(folder, pair.name) for pair in pairs]
    if missing := [
        pair.name for pair, path in zip(pairs, paths, strict=True) if not path.is_file()
    ]:
        raise InputError(f'{folder} has no label map for {first_few(missing)}.')
    metric = OpenVocabIoUMetric()
    metric.dataset_meta = {'classes': source.vocabulary.names}
    for pair, path in progress_bar(zip(pairs, paths, strict=True), total=len(pairs), unit='photo'):
        guess, truth = coding.read(path), load_pair(source, pair)[1]
        if guess.shape != truth.shape:
            sizes = [f'{width} x {height}' for height, width in (guess.shape, truth.shape)]
            raise InputError(f'{path} is {sizes[0]}, but its true labels are {sizes[1]}.')
        if ((guess == IGNORE_INDEX) & (truth != IGNORE_INDEX)).any():
            raise InputError(f'{path} has the id 255 or 65535, of no class, at labelled pixels.')
        sample = {
            key: {'data': torch.from_numpy(ids.astype(np.int64))[None]}
            for key, ids in (('pred_sem_seg', guess), ('gt_sem_seg', truth))
        }
        metric.process(None, [sample])
    return metric.compute_metrics(metric.results), metric.per_class


def _label_map(folder: Path, name: str) -> Path:
    paths = [folder / f'{name}{end}' for end in ('.labels.png', '.labels.tif', '.png', '.tif')]
    return next(filter(Path.is_file, paths), paths[0])


def _coding(source: Source, folder: Path) -> LabelCoding:
    """Take ids as the data set's class indices, unless a class list in the folder names them."""
    names = source.vocabulary.names
    path = next((folder / name for name in _CLASS_LISTS if (folder / name).is_file()), None)
    if path is None:
        advice = 'Number the classes from 0 in order, or name the ids in a classes.txt beside it.'
        return LabelCoding(numbered(range(len(names)), _NODATA), advice)
    listed = read_class_list(path)
    if unknown := [name for name in listed.vocabulary.names if name not in names]:
        raise InputError(f'{path} names {first_few(unknown)}, which the data set does not have.')
    ids = listed.ids or range(len(listed.vocabulary))
    indices = map(names.index, listed.vocabulary.names)
    meanings = {**numbered((), _NODATA), **dict(zip(ids, indices, strict=True))}
    return LabelCoding(meanings, f'Add it to {path}.')
