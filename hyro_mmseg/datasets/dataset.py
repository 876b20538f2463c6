"""The one dataset class."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.logging import print_log
from mmseg.datasets import BaseSegDataset
from mmseg.registry import DATASETS

from hyro_mmseg.datasets.benchmarks import BENCHMARKS
from hyro_mmseg.datasets.files import read_ids
from hyro_mmseg.errors import InputError
from hyro_mmseg.vocabulary import IGNORE_INDEX, Vocabulary, class_table

_MASKS_TO_COUNT = 2000


@DATASETS.register_module()
class OpenVocabDataset(BaseSegDataset):
    """A benchmark, read from its official files. Each sample carries the benchmark's vocabulary.

    The files are looked for at once, even with ``lazy_init``.

    Args:
        benchmark: A key of ``BENCHMARKS``.
        split: ``'train'`` or ``'val'``.
        data_root: The folder that holds the data sets.
        class_balance: The loss weighs a pixel by its class's frequency to the power of minus
            this: 0 counts every pixel alike, and 1 every class.
        **kwargs: ``pipeline``, ``indices`` and the rest of ``BaseSegDataset``.
    """

    def __init__(
        self,
        benchmark: str,
        split: str = 'val',
        data_root: str = 'data',
        class_balance: float = 0.0,
        **kwargs: Any,
    ) -> None:
        self.vocabulary = Vocabulary.of_benchmark(benchmark)
        self.benchmark, self.split, self.class_balance = benchmark, split, class_balance
        self._pairs = BENCHMARKS[benchmark].pairs(Path(data_root).expanduser(), split)
        self._labels_of_ids = np.full(IGNORE_INDEX + 1, IGNORE_INDEX, np.uint16)
        self._labels_of_ids[[raw for raw, _ in class_table(benchmark)]] = range(
            len(self.vocabulary)
        )
        self._class_weights: np.ndarray | None = None
        metainfo = {'classes': self.vocabulary.names, 'palette': self.vocabulary.palette}
        super().__init__(
            metainfo=metainfo, data_root=data_root, ignore_index=IGNORE_INDEX, **kwargs
        )

    def load_data_list(self) -> list[dict]:
        benchmark = BENCHMARKS[self.benchmark]
        found, official = len(self._pairs), benchmark.counts[self.split]
        message = f'{benchmark.title} {self.split}: {found:,} images in {self._pairs[0][0].parent}'
        if found == official:
            print_log(message, 'current')
        else:
            print_log(
                f'{message}, where the official split has {official:,}', 'current', logging.WARNING
            )
        return [{'img_path': str(image), 'seg_map_path': str(mask)} for image, mask in self._pairs]

    def full_init(self) -> None:
        super().full_init()
        if self.class_balance and self._class_weights is None:
            self._class_weights = _balanced_weights(self._count_pixels(), self.class_balance)

    def get_data_info(self, idx: int) -> dict:
        info = super().get_data_info(idx)
        info.update(vocabulary=self.vocabulary, labels_of_ids=self._labels_of_ids, seg_fields=[])
        if self._class_weights is not None:
            info['class_weights'] = self._class_weights
        return info

    def _count_pixels(self) -> np.ndarray:
        """Each class's share of a picture, summed over masks spread evenly through the split."""
        counts = np.zeros(len(self.vocabulary))
        for index in range(0, len(self), -(-len(self) // _MASKS_TO_COUNT)):
            labels = self._labels_of_ids[read_ids(self.get_data_info(index)['seg_map_path'])]
            counts += (
                np.bincount(labels[labels != IGNORE_INDEX], minlength=len(counts)) / labels.size
            )
        if not counts.any():
            raise InputError(f'No pixel of {self.benchmark} {self.split} has a class to balance.')
        return counts


def _balanced_weights(counts: np.ndarray, power: float) -> np.ndarray:
    """Weights whose mean over all pixels is 1, so that balancing keeps the size of the loss."""
    # Without a floor, a class of a few stray pixels would outweigh whole batches.
    weights = np.maximum(counts, 0.01 * counts.mean()) ** -power
    return (weights * counts.sum() / (weights * counts).sum()).astype(np.float32)
