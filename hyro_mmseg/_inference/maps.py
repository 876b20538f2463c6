"""The values that the steps pass on: scores for each class, and labels for each pixel."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor


class ScoreMaps(NamedTuple):
    """One map of scores from 0 to 1 for each of ``classes``, as ``maps`` ``(n, h, w)``."""

    classes: list[int]
    maps: Tensor


class LabelMap(NamedTuple):
    """Each pixel's class, as int64 ``(H, W)``, that class's score, and ``(K, H, W)`` if kept."""

    labels: Tensor
    confidence: Tensor
    scores: Tensor | None


def drop_losing_classes(scores: ScoreMaps, least: float = math.inf) -> ScoreMaps:
    """Keep only the classes that score highest somewhere, or that reach ``least``."""
    kept = scores.maps.amax((1, 2)) >= least
    kept[scores.maps.max(0).indices.unique()] = True
    return ScoreMaps([scores.classes[i] for i in kept.nonzero()[:, 0].tolist()], scores.maps[kept])


def resize(maps: Tensor, size: int | tuple[int, ...]) -> Tensor:
    """Resize ``(n, h, w)`` bilinearly."""
    return F.interpolate(maps[None], size, mode='bilinear')[0]


def shrink_to_fit(size: Iterable[int], longest_side: int) -> tuple[int, int]:
    """Shrink a height and width in proportion, until neither is above ``longest_side``."""
    height, width = size
    scale = min(1, longest_side / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))
