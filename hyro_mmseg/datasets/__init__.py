"""Benchmarks and users' own data, their one dataset class, and its pipeline steps."""

from hyro_mmseg.datasets._unlabelled import UnlabelledPhotos
from hyro_mmseg.datasets.benchmarks import BENCHMARKS, PUBLIC_BENCHMARKS
from hyro_mmseg.datasets.class_list import read_class_list
from hyro_mmseg.datasets.dataset import OpenVocabDataset, listing_once, open_source
from hyro_mmseg.datasets.transforms import (
    FixedAugmentations,
    LoadImage,
    LoadLabels,
    PackOpenVocabInputs,
    ResizeShortSide,
)

__all__ = [
    'BENCHMARKS',
    'PUBLIC_BENCHMARKS',
    'FixedAugmentations',
    'LoadImage',
    'LoadLabels',
    'OpenVocabDataset',
    'PackOpenVocabInputs',
    'ResizeShortSide',
    'UnlabelledPhotos',
    'listing_once',
    'open_source',
    'read_class_list',
]
