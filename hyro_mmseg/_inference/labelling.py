"""From score maps to a class for each pixel."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hyro_mmseg._inference.maps import LabelMap, ScoreMaps, resize
from hyro_mmseg._prediction import Prediction
from hyro_mmseg.errors import InputError
from hyro_mmseg.limits import check_score_count, check_share
from hyro_mmseg.vocabulary import Vocabulary


class RunningBest:
    """Give each pixel the class of its highest map so far, holding one map at full size."""

    def __init__(
        self, num_classes: int, size: tuple[int, int], keep_scores: bool, device: torch.device
    ) -> None:
        if keep_scores:
            check_score_count(num_classes, *size)
        best = torch.full(size, -torch.inf, dtype=torch.float32, device=device)
        scores = best.new_zeros(num_classes, *size) if keep_scores else None
        self.result = LabelMap(torch.zeros_like(best, dtype=torch.long), best, scores)
        self._size, self._floor = size, -math.inf

    @torch.compiler.disable
    def add(self, classes: list[int], maps: Tensor) -> None:
        """Take in maps of any size. Of two equal ones, the earlier wins."""
        labels, best, scores = self.result
        for index, coarse, peak in zip(classes, maps, maps.amax((1, 2)).tolist(), strict=True):
            if peak < self._floor and scores is None:
                continue  # Resizing raises no score, so this one would win nowhere.
            score = resize(coarse[None], self._size)[0]
            labels.masked_fill_(score > best, index)
            torch.maximum(best, score, out=best)
            if scores is not None:
                scores[index].clamp_(min=score)
        self._floor = best.min().item()


def label_pixels(
    scores: ScoreMaps, num_classes: int, size: tuple[int, int], keep_scores: bool = False
) -> LabelMap:
    """Resize the maps to ``size``, and give each pixel the class that scores highest there."""
    best = RunningBest(num_classes, size, keep_scores, scores.maps.device)
    best.add(*scores)
    return best.result


def check_threshold(threshold: float | None, vocabulary: Vocabulary) -> None:
    if threshold is not None:
        check_share('threshold', threshold)
        if vocabulary.background is None:
            raise InputError('A threshold needs a vocabulary with a background class.')


def to_prediction(
    result: LabelMap,
    pixels: np.ndarray,
    vocabulary: Vocabulary,
    path: Path | None = None,
    threshold: float | None = None,
) -> Prediction:
    """Join a label map to its photo. Pixels less confident than ``threshold`` become background."""
    check_threshold(threshold, vocabulary)
    labels, confidence = result.labels.cpu().numpy(), result.confidence.cpu().numpy()
    if threshold is not None:
        labels[confidence < threshold] = vocabulary.background
    scores = None if result.scores is None else result.scores.cpu().numpy()
    return Prediction(labels, scores, pixels, vocabulary, path, confidence)
