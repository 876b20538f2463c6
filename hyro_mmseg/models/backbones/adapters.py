"""Ways to tune a frozen attention layer, as ``torch.nn.utils.parametrize`` parametrizations.

An adapter is built from the fused ``(3 * width, width)`` weight of q, k and v. Called with that
weight, it returns the one to use. The pretrained weight itself never changes.
"""

from typing import Any

import torch
from mmseg.registry import MODELS
from torch import Tensor, nn

from hyro_mmseg.errors import InputError
from hyro_mmseg.geometry import HyRoTransform


class _QKVAdapter(nn.Module):
    def __init__(self, targets: str) -> None:
        super().__init__()
        if not targets or set(targets) - set('qkv'):
            raise InputError(f"targets must be some of the letters 'qkv', not {targets!r}.")
        self.targets = targets

    def adapt(self, name: str, weight: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, weight: Tensor) -> Tensor:
        # Joined again even where only v is used, so that q and k get a gradient of 0, not none,
        # which would stop distributed training.
        parts = zip('qkv', weight.chunk(3), strict=True)
        return torch.cat([self.adapt(n, part) if n in self.targets else part for n, part in parts])


@MODELS.register_module()
class HyRoAdapter(_QKVAdapter):
    """HyRo as released: each row of q, k and v goes through that matrix's own transform.

    Other keyword arguments go to :class:`~hyro_mmseg.geometry.HyRoTransform`.
    """

    def __init__(self, weight: Tensor, targets: str = 'qkv', **transform: Any) -> None:
        super().__init__(targets)
        for name in targets:
            self.add_module(name, HyRoTransform(weight.shape[1], **transform))

    def adapt(self, name: str, weight: Tensor) -> Tensor:
        return self.get_submodule(name)(weight)


@MODELS.register_module()
class TunedWeightsAdapter(_QKVAdapter):
    """CAT-Seg's fine-tuning: trainable copies take the place of the ``targets`` matrices."""

    def __init__(self, weight: Tensor, targets: str = 'qv') -> None:
        super().__init__(targets)
        for name, part in zip('qkv', weight.detach().chunk(3), strict=True):
            if name in targets:
                self.register_parameter(name, nn.Parameter(part.clone()))

    def adapt(self, name: str, weight: Tensor) -> Tensor:
        return getattr(self, name)
