"""Ways to tune a frozen attention layer, as ``torch.nn.utils.parametrize`` parametrizations.

An adapter is built from a ``weight`` that holds the ``parts`` q, k and v one above the other, or
just one of them. Called with that weight, it returns the one to use. The pretrained weight itself
never changes.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from mmseg.registry import MODELS
from torch import Tensor, nn
from torch.nn.utils import parametrize

from hyro_mmseg.errors import InputError
from hyro_mmseg.geometry import HyRoTransform
from hyro_mmseg.models.backbones.attention import Attention


def add_adapters(layers: Iterable[Attention], config: Mapping) -> None:
    """Build an adapter from ``config`` on each weight that holds q, k or v."""
    for layer in layers:
        for parts, (module, name) in layer.weights().items():
            arguments = {'weight': getattr(module, name)}
            if parts != 'qkv':  # An adapter that only serves fused weights need not take it.
                arguments['parts'] = parts
            adapter = MODELS.build(config, default_args=arguments)
            # unsafe skips a trial run whose only purpose is to compare shapes.
            parametrize.register_parametrization(module, name, adapter, unsafe=True)


class _QKVAdapter(nn.Module):
    def __init__(self, targets: str, parts: str) -> None:
        super().__init__()
        if not targets or set(targets) - set('qkv'):
            raise InputError(f"targets must be some of the letters 'qkv', not {targets!r}.")
        self.parts = parts
        self.targets = ''.join(name for name in targets if name in parts)

    def adapt(self, name: str, weight: Tensor) -> Tensor:
        raise NotImplementedError

    def split(self, weight: Tensor) -> Iterable[tuple[str, Tensor]]:
        return zip(self.parts, weight.chunk(len(self.parts)), strict=True)

    def forward(self, weight: Tensor) -> Tensor:
        # Joined again even where only v is used, so that q and k get a gradient of 0, not none,
        # which would stop distributed training.
        parts = self.split(weight)
        return torch.cat([self.adapt(n, part) if n in self.targets else part for n, part in parts])


@MODELS.register_module()
class HyRoAdapter(_QKVAdapter):
    """HyRo as released: each row of q, k and v goes through that matrix's own transform.

    Other keyword arguments go to :class:`~hyro_mmseg.geometry.HyRoTransform`.
    """

    def __init__(
        self, weight: Tensor, targets: str = 'qkv', *, parts: str = 'qkv', **transform: Any
    ) -> None:
        super().__init__(targets, parts)
        for name in self.targets:
            self.add_module(name, HyRoTransform(weight.shape[1], **transform))

    def adapt(self, name: str, weight: Tensor) -> Tensor:
        return self.get_submodule(name)(weight)


@MODELS.register_module()
class TunedWeightsAdapter(_QKVAdapter):
    """CAT-Seg's fine-tuning: trainable copies take the place of the ``targets`` matrices."""

    def __init__(self, weight: Tensor, targets: str = 'qv', *, parts: str = 'qkv') -> None:
        super().__init__(targets, parts)
        for name, part in self.split(weight.detach()):
            if name in self.targets:
                self.register_parameter(name, nn.Parameter(part.clone()))

    def adapt(self, name: str, weight: Tensor) -> Tensor:
        return getattr(self, name)
