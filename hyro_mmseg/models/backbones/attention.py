"""Where an attention layer keeps its q, k and v weights."""

from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

_SEPARATE_NAMES = (('q_proj', 'k_proj', 'v_proj'), ('query', 'key', 'value'))


@dataclass(frozen=True)
class Attention:
    """A self-attention layer of an encoder.

    Attributes:
        layer: The module that is called with the tokens.
        num_heads: Its number of heads.
        projections: Its linear layers for q, k and v. Empty if they are fused in
            ``layer.in_proj_weight``.
    """

    layer: Any
    num_heads: int
    projections: tuple[nn.Linear, ...] = ()

    def weights(self) -> dict[str, tuple[nn.Module, str]]:
        """Each weight's module and attribute name, by the letters of the parts that it holds."""
        if not self.projections:
            return {'qkv': (self.layer, 'in_proj_weight')}
        return {part: (one, 'weight') for part, one in zip('qkv', self.projections, strict=True)}

    def queries_and_keys(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Project tokens ``(T, C)`` to queries and keys, each ``(T, heads, C / heads)``."""
        if self.projections:
            q, k = (project(tokens) for project in self.projections[:2])
        else:
            fused = F.linear(tokens, self.layer.in_proj_weight, self.layer.in_proj_bias)
            q, k, _ = fused.chunk(3, dim=-1)
        return q.unflatten(-1, (self.num_heads, -1)), k.unflatten(-1, (self.num_heads, -1))


def attention_in(tower: nn.Module) -> list[Attention]:
    """Find the attention layers of an encoder from torch, open_clip or ``transformers``."""
    found = []
    layer: Any
    for layer in tower.modules():
        heads = getattr(layer, 'num_heads', 0) or getattr(layer, 'num_attention_heads', 0)
        if hasattr(layer, 'in_proj_bias'):
            found.append(Attention(layer, heads))
        for names in _SEPARATE_NAMES:
            if all(hasattr(layer, name) for name in names):
                found.append(Attention(layer, heads, tuple(getattr(layer, name) for name in names)))
    return found
