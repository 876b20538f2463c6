"""From coarse score maps to a label and a confidence for each pixel."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hyro_mmseg.limits import check_score_count
from hyro_mmseg.vocabulary import Vocabulary


class ScoreMaps(NamedTuple):
    """Some ``maps`` ``(n, h, w)`` of scores from 0 to 1, and the class that each one is for."""

    classes: list[int]
    maps: Tensor


class LabelMap(NamedTuple):
    """
    Attributes:
        labels: int64 ``(H, W)``, each pixel's class.
        confidence: float32 ``(H, W)``, that class's score.
        scores: float32 ``(K, H, W)``, if they were kept.
    """

    labels: Tensor
    confidence: Tensor
    scores: Tensor | None


def resize(maps: Tensor, size: int | tuple[int, int]) -> Tensor:
    """Resize ``(n, h, w)`` bilinearly."""
    return F.interpolate(maps[None], size, mode='bilinear')[0]


@torch.compiler.disable
def label_pixels(
    groups: Iterable[ScoreMaps],
    vocabulary: Vocabulary,
    size: tuple[int, int],
    keep_scores: bool = False,
    normalise: bool = False,
) -> LabelMap:
    """Give each pixel of a picture of ``size`` the class of its highest map.

    Only a running best is held at full size. Of two equal maps, the earlier wins.

    Args:
        normalise: The maps are a softmax over the prompts. Make the scores one over the classes,
            so that a class's score does not fall with its number of prompts.
    """
    if keep_scores:
        check_score_count(len(vocabulary), *size)
    normalise = normalise and len(vocabulary.prompts) > len(vocabulary)
    total, floor = _ClassTotal(vocabulary), -math.inf
    for number, (classes, maps) in enumerate(groups):
        if number == 0:
            best = maps.new_full(size, -torch.inf)
            labels = torch.zeros_like(best, dtype=torch.long)
            scores = best.new_zeros(len(vocabulary), *size) if keep_scores else None
        if normalise:
            total.add(classes, maps)
        for index, coarse, peak in zip(classes, maps, maps.amax((1, 2)).tolist(), strict=True):
            if peak < floor and scores is None:
                continue  # Resizing raises no score, so this one would win nowhere.
            score = resize(coarse[None], size)[0]
            labels.masked_fill_(score > best, index)
            torch.maximum(best, score, out=best)
            if scores is not None:
                scores[index].clamp_(min=score)
        floor = best.min().item()
    if normalise:
        best.div_(resize(total.result(), size)[0]).clamp_(max=1)
        if scores is not None:
            scores.div_(scores.sum(0))
    return LabelMap(labels, best, scores)


def best_of_each_class(
    groups: Iterable[ScoreMaps], longest_side: int, normalise: bool
) -> ScoreMaps:
    """Gather one map for each class, the best of its prompts, shrunk to at most that side.

    Args:
        normalise: Make them sum to 1 at each place.
    """
    best: dict[int, Tensor] = {}
    for classes, maps in groups:
        small = resize(maps, fitted(maps.shape[1:], longest_side))
        for index, one in zip(classes, small, strict=True):
            best[index] = torch.maximum(best[index], one) if index in best else one
    maps = torch.stack(list(best.values()))
    return ScoreMaps(list(best), maps.div_(maps.sum(0)) if normalise else maps)


def contenders(scores: ScoreMaps, least: float = math.inf) -> ScoreMaps:
    """Keep the maps that are the highest somewhere, or that reach ``least``."""
    kept = scores.maps.amax((1, 2)) >= least
    kept[scores.maps.max(0).indices.unique()] = True
    return ScoreMaps([scores.classes[i] for i in kept.nonzero()[:, 0].tolist()], scores.maps[kept])


def fitted(size: Iterable[int], longest_side: int) -> tuple[int, int]:
    """A height and width, shrunk in proportion if one is above ``longest_side``."""
    height, width = size
    scale = min(1, longest_side / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


class _ClassTotal:
    """The sum over the classes of each one's highest map. It holds one only for several prompts."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._prompt_counts = Counter(vocabulary.votes)
        self._maps: dict[int | None, Tensor] = {}

    def add(self, classes: list[int], maps: Tensor) -> None:
        for index, one in zip(classes, maps, strict=True):
            key, join = (
                (index, torch.maximum) if self._prompt_counts[index] > 1 else (None, torch.add)
            )
            self._maps[key] = join(self._maps[key], one) if key in self._maps else one

    def result(self) -> Tensor:
        return torch.stack(list(self._maps.values())).sum(0, keepdim=True)
