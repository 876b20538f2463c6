"""The benchmarks, their dataset class, and the pipeline steps that keep label ids intact."""

from hyro_mmseg.datasets.benchmarks import BENCHMARKS
from hyro_mmseg.datasets.dataset import OpenVocabDataset
from hyro_mmseg.datasets.transforms import (
    FixedAugmentations,
    LoadImage,
    LoadLabels,
    PackOpenVocabInputs,
    ResizeShortSide,
)

__all__ = [
    'BENCHMARKS',
    'FixedAugmentations',
    'LoadImage',
    'LoadLabels',
    'OpenVocabDataset',
    'PackOpenVocabInputs',
    'ResizeShortSide',
]
