"""Judging from the cost volume alone which prompts are worth decoding."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hyro_mmseg._cost_volume import cost_volume
from hyro_mmseg.vocabulary import Vocabulary

_SHARPNESS = 15.0
_FURTHER_PROMPTS, _LEAD_SHARPNESS = 32, 2.0


@torch.no_grad()
def prominence(dense: Tensor, text: Tensor) -> Tensor:
    """Each prompt's highest log-probability on any patch of ``(V, D, h, w)``, as ``(prompts,)``.

    Unlike a raw cosine, that does not favour a patch which resembles every word.
    """
    views = (_SHARPNESS * cost_volume(view, text)[0].float() for view in dense.split(1))
    return torch.stack([cost.log_softmax(0).amax((1, 2)) for cost in views]).amax(0)


def likeliest_prompts(logits: Tensor, names: Sequence[str]) -> Tensor:
    """Pick each class's first prompt and a few more, by rough ``logits`` ``(V, prompts, h, w)``.

    ``names`` has the class of each prompt. The steps can be traced.
    """
    firsts = [names.index(name) for name in dict.fromkeys(names)]
    leads = logits - logits.amax(1, keepdim=True)
    # By the area that a prompt wins, or nearly wins.
    merit = (_LEAD_SHARPNESS * leads).clamp(min=-60).exp().sum((0, 2, 3))
    merit = merit.index_fill(0, torch.tensor(firsts, device=merit.device), torch.inf)
    return merit.topk(min(len(names), len(firsts) + _FURTHER_PROMPTS)).indices


def shortlist(dense: Tensor, text: Tensor, vocabulary: Vocabulary, count: int | None) -> list[int]:
    """The prompts of an image's ``count`` likeliest classes, in order; of all, if it is None."""
    if count is None or count >= len(vocabulary):
        return list(range(len(text)))
    ranking = prominence(dense, text).argsort(descending=True, stable=True).tolist()
    kept = set(
        list(dict.fromkeys(vocabulary.class_of_prompt[prompt] for prompt in ranking))[:count]
    )
    return [prompt for prompt, index in enumerate(vocabulary.class_of_prompt) if index in kept]
