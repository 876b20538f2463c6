"""Where the image encoder's class token looks, or its patches on average if it has none.

Fused attention kernels keep no weights, so they are worked out again from each layer's input.
"""

import math
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor

from hyro_mmseg.models import FrozenBackbone
from hyro_mmseg.models.backbones.attention import Attention


@torch.no_grad()
def attention_maps(backbone: FrozenBackbone, view: Tensor) -> list[Tensor]:
    """For each block that mixes tokens, the mean over its heads, as ``(h, w)``.

    ``view`` is one normalised image, ``(1, 3, H, W)``.
    """
    maps: dict[Attention, Tensor] = {}

    def watch(attention: Attention, layer: object, args: tuple, kwargs: dict) -> None:
        if attention not in maps:  # Any later call is for the tiles.
            tokens = args[0] if args else kwargs['hidden_states']
            maps[attention] = _map_of(attention, tokens[0], backbone.has_class_token)

    with ExitStack() as undo:
        for attention in backbone.image_attention():
            hook = partial(watch, attention)
            undo.enter_context(attention.layer.register_forward_pre_hook(hook, with_kwargs=True))
        backbone(view)
    return list(maps.values())


def _map_of(attention: Attention, tokens: Tensor, has_class_token: bool) -> Tensor:
    q, k = attention.queries_and_keys(tokens)
    q = q[:1] if has_class_token else q
    weights = (torch.einsum('qhd,thd->qht', q, k) / q.shape[-1] ** 0.5).softmax(-1).mean((0, 1))
    side = math.isqrt(len(tokens) - has_class_token)  # The patches come last.
    return weights[-(side**2) :].view(side, side).cpu()
