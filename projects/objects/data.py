"""A benchmark's photos, with their true classes and objects."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image
from tqdm import tqdm

from hyro_mmseg import IGNORE_INDEX
from hyro_mmseg.io.datasets.instances import benchmark_instances
from hyro_mmseg.io.datasets.loading import load_pair
from hyro_mmseg.io.datasets.opening import open_source
from hyro_mmseg.io.datasets.source import Pair

_UNLABELLED = 255  # in a folder's masks


class Example(NamedTuple):
    pixels: np.ndarray
    classes: np.ndarray
    ids: np.ndarray
    """The object of each pixel. Stuff, crowds and unlabelled pixels have 0."""

    def only(self, labels: Sequence[int]) -> 'Example':
        """Give those classes the label 0, and the others 1."""
        own = np.isin(self.classes, labels)
        classes = np.where(self.classes == IGNORE_INDEX, IGNORE_INDEX, ~own)
        return Example(self.pixels, classes, self.ids * own)


class Split:
    """The train or val photos of a benchmark that has objects."""

    def __init__(self, benchmark: str, split: str, data_root: str) -> None:
        self.source = open_source(benchmark, split, data_root).require_complete()
        self.instances = benchmark_instances(benchmark, self.source)
        self.pairs, self.vocabulary = self.instances.pairs, self.source.vocabulary
        self.things = {index: self.vocabulary.names[index] for index in self.instances.things}

    def load(self, pair: Pair) -> Example:
        pixels, classes = load_pair(self.source, pair)
        ids = self.instances.read(pair, classes).clip(0)
        return Example(pixels, classes, ids * np.isin(classes, list(self.things)))

    def examples(self, pairs: Sequence[Pair]) -> Iterator[Example]:
        return map(self.load, tqdm(pairs, unit='photo', disable=None))


class Folder:
    """A split of a data set with ``classes.txt``, and ``images/`` and ``masks/`` in each split."""

    def __init__(self, root: Path, split: str) -> None:
        self.names = (root / 'classes.txt').read_text().splitlines()
        self.photos = sorted((root / split / 'images').iterdir())
        self._masks = root / split / 'masks'

    def load(self, photo: Path, names: Sequence[str]) -> Example:
        """Give those classes the label 0, and the others 1. Each connected region is an object."""
        labels = np.array(Image.open(self._masks / f'{photo.stem}.png'))
        wanted = np.isin(labels, [self.names.index(name) for name in names])
        classes = np.where(labels == _UNLABELLED, IGNORE_INDEX, ~wanted)
        ids = cv2.connectedComponents(wanted.view(np.uint8))[1]
        return Example(np.array(Image.open(photo).convert('RGB')), classes, ids)
