"""Where the image tower's class token looks.

Fused attention kernels keep no weights, so they are worked out again from each layer's input.
"""

from contextlib import ExitStack
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hyro_mmseg.models import FrozenBackbone

_SEPARATE = (('q_proj', 'k_proj'), ('query', 'key'))  # transformers' names, by release


@torch.no_grad()
def attention_maps(backbone: FrozenBackbone, view: Tensor) -> list[Tensor]:
    """For each block that mixes tokens, the mean over its heads, as ``(h, w)``.

    ``view`` is one normalised image, ``(1, 3, H, W)``.
    """
    rows: list[Tensor] = []

    def watch(layer: Any, args: tuple, kwargs: dict) -> None:
        rows.append(_first_row(layer, args[0] if args else kwargs['hidden_states']))

    with ExitStack() as undo:
        for layer in backbone.modules():
            if _is_fused(layer) or _separate_layers(layer):
                undo.enter_context(layer.register_forward_pre_hook(watch, with_kwargs=True))
        height, width = backbone(view)[-1].shape[2:]
    return [row[-height * width :].view(height, width).cpu() for row in rows]


def _is_fused(layer: Any) -> bool:
    return hasattr(layer, 'in_proj_bias')


def _separate_layers(layer: Any) -> list:
    return [getattr(layer, name) for pair in _SEPARATE if hasattr(layer, pair[0]) for name in pair]


def _first_row(layer: Any, tokens: Tensor) -> Tensor:
    if _is_fused(layer):
        heads = layer.num_heads
        q, k, _ = F.linear(tokens[0], layer.in_proj_weight, layer.in_proj_bias).chunk(3, dim=-1)
    else:
        heads = layer.num_attention_heads
        q, k = (project(tokens[0]) for project in _separate_layers(layer))
    q, k = q[0].unflatten(-1, (heads, -1)), k.unflatten(-1, (heads, -1))
    return (torch.einsum('hd,thd->ht', q, k) / q.shape[-1] ** 0.5).softmax(-1).mean(0)
