"""Decoding the hundreds of prompts that the tree of concepts gives, at the cost of a few dozen."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hyro_mmseg._cost_volume import DROPPED_LOGIT, cost_volume
from hyro_mmseg._inference.encoding import Features
from hyro_mmseg._inference.shortlist import likeliest_prompts
from hyro_mmseg._words.hosts import PART, WHOLE
from hyro_mmseg._words.query import PromptEmbeddings
from hyro_mmseg.models.segmentors.precision import run_in


def decode_likeliest(model: Any, features: Features, prompts: PromptEmbeddings) -> Tensor:
    """Give logits ``(V, prompts, h, w)``, with the head run only for what the image may show.

    Plain cosines stand in for the head to choose those. Each prompt is kept to its hosts.
    """
    blend, necked = model.zero_shot, features.levels[-1]
    penalty = blend.host_penalty(necked, prompts.hosts)

    def blended(logits: Tensor, rows: Tensor | slice) -> Tensor:
        text, familiarity = prompts.own_text[rows], prompts.familiarity[rows]
        return blend(logits, features.dense, text, familiarity, penalty[:, rows])

    rough = blended(blend.logit_scale * cost_volume(necked, prompts.text), slice(None))
    wholes = () if prompts.wholes is None else prompts.wholes.unbind(1)
    if wholes:  # Training has made all of a dog alike, so only the encoders tell its parts apart.
        untrained = blend(rough, features.dense, prompts.own_text, 0 * prompts.familiarity)
    for roles in wholes:
        rough = _shared_among_parts(rough, untrained, roles)
    kept = likeliest_prompts(rough, prompts.names)
    decoded = run_in(
        model.protocol.precision, model.decode_head, features.levels, prompts.text[kept]
    )
    logits = rough.new_full((*rough.shape[:2], *decoded.shape[2:]), DROPPED_LOGIT)
    logits[:, kept] = blended(decoded, kept)
    for roles in wholes:
        finer = F.interpolate(untrained, logits.shape[2:], mode='bilinear')
        logits = _shared_among_parts(logits, finer, roles)
        logits = logits.masked_fill((roles == WHOLE)[:, None, None], DROPPED_LOGIT)
    return logits


def _shared_among_parts(logits: Tensor, untrained: Tensor, roles: Tensor) -> Tensor:
    """At each place, give the likeliest part the logit of its whole, and the other parts less."""
    is_whole, is_part = ((roles == role)[:, None, None] for role in (WHOLE, PART))
    whole = logits.masked_fill(~is_whole, DROPPED_LOGIT).amax(1, keepdim=True)
    best = untrained.masked_fill(~is_part, DROPPED_LOGIT).amax(1, keepdim=True)
    return torch.where(is_part, whole + untrained - best, logits)
