"""Labelled pixels with their features, which is all that tuning keeps of a photo."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hyro_mmseg.apis.predictor import Predictor
from hyro_mmseg.models.segmentors.tuned import TunedClasses
from hyro_mmseg.vocabulary import IGNORE_INDEX, Vocabulary

_ZOOM = 0.7  # the side of the closer view, as a share of the photo's


class Examples(NamedTuple):
    """Each field has a row for each pixel.

    Attributes:
        patches: Its features, in half precision.
        logits: The untuned model's, for each class.
        labels: Its true class.
        areas: The share of a photo that it stands for.
    """

    patches: Tensor
    logits: Tensor
    labels: Tensor
    areas: Tensor

    @classmethod
    def joined(cls, parts: Sequence['Examples']) -> 'Examples':
        return cls(*map(torch.cat, zip(*parts, strict=True)))


def views_of(
    photo: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The photo with its labels, then its mirror image, then a part of it."""
    yield photo, labels
    yield photo[:, ::-1], labels[:, ::-1]
    sides = [max(1, round(_ZOOM * side)) for side in labels.shape]
    starts = rng.integers(np.subtract(labels.shape, sides) + 1)
    part = tuple(slice(start, start + side) for start, side in zip(starts, sides, strict=True))
    yield photo[part], labels[part]


def _tiles_of(
    photo: np.ndarray, labels: np.ndarray, side: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Give tiles with their labels without end, each around a pixel of the next class in turn."""
    for index in cycle(np.unique(labels[labels != IGNORE_INDEX])):
        place = np.unravel_index(rng.choice(np.flatnonzero(labels == index)), labels.shape)
        last = np.maximum(0, np.subtract(labels.shape, side))
        starts = np.clip(place - rng.integers(side, size=2), 0, last)
        part = tuple(slice(start, start + side) for start in starts)
        yield photo[part], labels[part]


@torch.no_grad()
def examples_of(
    predictor: Predictor,
    vocabulary: Vocabulary,
    photo: np.ndarray,
    labels: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> Examples:
    """Draw about ``count`` pixels of a photo, equally many of each class that it shows."""
    counts = np.bincount(labels[labels != IGNORE_INDEX])
    shown = np.flatnonzero(counts)
    each = max(1, count // len(shown))
    drawn = np.concatenate([rng.choice(np.flatnonzero(labels == index), each) for index in shown])
    rows, columns = np.unravel_index(drawn, labels.shape)
    places = 2 * (np.c_[columns, rows] + 0.5) / labels.shape[::-1] - 1
    grid = torch.from_numpy(places)[None, None].to(predictor.device, torch.float32)

    def at_places(maps: Tensor) -> Tensor:
        return F.grid_sample(maps, grid, padding_mode='border', align_corners=False)[
            0, :, 0
        ].T.cpu()

    model, features = predictor.model, predictor.encode_whole(photo)
    by_prompt = at_places(model.decode(features, model.embed_classes(vocabulary)))
    classes = torch.tensor(vocabulary.class_of_prompt).expand_as(by_prompt)
    logits = by_prompt.new_full((len(drawn), len(vocabulary)), -torch.inf)
    return Examples(
        at_places(TunedClasses.patches(features.levels)).half(),
        logits.scatter_reduce(1, classes, by_prompt, 'amax'),
        torch.from_numpy(shown.repeat(each)),
        torch.from_numpy((counts[shown] / (each * labels.size)).repeat(each)),
    )
