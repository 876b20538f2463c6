"""The protocol of the training-free methods: logits are averaged over sliding windows."""

from typing import Any

import torch
from torch import Tensor

from hyro_mmseg._inference.encoding import Features
from hyro_mmseg._inference.maps import resize
from hyro_mmseg._inference.prompts import PromptScores
from hyro_mmseg._inference.protocol import Protocol
from hyro_mmseg._words.query import Query


def score_windows(
    model: Any, features: Features, size: tuple[int, int], query: Query, protocol: Protocol
) -> PromptScores:
    """Decode the windows of a photo of that size into one map of scores for each prompt."""
    windows = protocol.windows(size)
    logits = model.decode(features, query.embeddings).float()
    total = logits.new_zeros(logits.shape[1], windows[-1].bottom, windows[-1].right)
    count = torch.zeros_like(total[0])
    for window, own in zip(windows, logits, strict=True):
        window.of(total).add_(resize(own, protocol.view_size))
        window.of(count).add_(1)
    total.div_(count)
    maps = total.softmax(0) if protocol.activation == 'softmax' else total.sigmoid_()

    vocabulary = query.vocabulary
    if vocabulary.background is not None:
        classes = torch.tensor(vocabulary.class_of_prompt, device=maps.device)
        _favour_background(maps, classes, vocabulary.background, protocol)
    return PromptScores(list(vocabulary.class_of_prompt), maps)


def _favour_background(maps: Tensor, classes: Tensor, background: int, protocol: Protocol) -> None:
    """Zero the classes that win too few pixels, and let the background win all unsure pixels."""
    is_object = classes != background
    if protocol.min_area:
        areas = classes[maps.argmax(0)].flatten().bincount(minlength=len(classes))
        too_small = areas <= protocol.min_area * (areas.sum() - areas[background])
        maps[is_object & too_small[classes]] = 0
    maps[~is_object] = maps[~is_object].clamp(min=protocol.min_score)
