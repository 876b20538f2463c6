"""Where prompts become classes: a class scores as its best prompt does."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from hyro_mmseg._inference.labelling import RunningBest
from hyro_mmseg._inference.maps import LabelMap, ScoreMaps, resize, shrink_to_fit
from hyro_mmseg.vocabulary import Vocabulary

_PROMPTS_ENLARGED = 48


class PromptScores(NamedTuple):
    """The score ``maps`` ``(n, h, w)`` of a few prompts, and the class of each prompt."""

    classes: list[int]
    maps: Tensor


def merge_prompts(prompts: Iterable[PromptScores], longest_side: int) -> ScoreMaps:
    """Shrink the prompts' maps to at most that side, and take each class's best."""
    best: dict[int, Tensor] = {}
    for classes, maps in prompts:
        small = resize(maps, shrink_to_fit(maps.shape[1:], longest_side))
        for index, one in zip(classes, small, strict=True):
            best[index] = torch.maximum(best[index], one) if index in best else one
    return ScoreMaps(list(best), torch.stack(list(best.values())))


def label_by_best_prompt(
    prompts: Iterable[PromptScores],
    vocabulary: Vocabulary,
    size: tuple[int, int],
    keep_scores: bool = False,
) -> tuple[LabelMap, Tensor]:
    """Resize the prompts' maps to ``size``, and give each pixel the class of its best prompt.

    This is how the published protocol ends. The scores are the best prompts' own, so it also
    returns their sum over the classes, ``(1, h, w)``, by which a softmax can be normalised again.
    """
    counts, best = Counter(vocabulary.class_of_prompt), None
    terms: dict[int | None, Tensor] = {}  # The classes with one prompt share a term, under None.
    for classes, maps in prompts:
        best = best or RunningBest(len(vocabulary), size, keep_scores, maps.device)
        best.add(classes, maps)
        for index, one in zip(classes, maps, strict=True):
            key, join = (index, torch.maximum) if counts[index] > 1 else (None, torch.add)
            terms[key] = join(terms[key], one) if key in terms else one
    assert best is not None
    return best.result, torch.stack(list(terms.values())).sum(0, keepdim=True)


def label_without_branches(
    maps: Tensor, vocabulary: Vocabulary, size: tuple[int, int]
) -> tuple[Tensor, Tensor, Tensor]:
    """Give the labels, best scores and sum of :func:`label_by_best_prompt`, in steps that trace.

    Of all the prompts' ``maps``, only those that win the most pixels are brought to full size.
    """
    wins = (maps == maps.amax(0)).float().sum((1, 2)) + maps.amax((1, 2))
    enlarged = wins.topk(min(len(maps), _PROMPTS_ENLARGED)).indices
    best, places = resize(maps[enlarged], size).max(0)
    classes, total = vocabulary.class_of_prompt, maps.sum(0, keepdim=True)
    for index in (index for index, count in Counter(classes).items() if count > 1):
        own = maps[[prompt for prompt, owner in enumerate(classes) if owner == index]]
        total = total - own.sum(0) + own.amax(0)
    return torch.tensor(classes)[enlarged][places], best, total
