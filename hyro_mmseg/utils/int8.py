"""Linear layers that multiply 8-bit integers, with the oneDNN that is part of torch.

The weights are rounded once, and kept on disk. Each token is rounded as it comes, by a scale of its
own, so nothing is calibrated on any photos, and a few huge tokens do not drown the others. Nor do
a few huge channels, since the tokens and the weights are first turned by the same rotation.
"""

from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor, nn

from hyro_mmseg.utils.caches import DiskCache

_NARROWEST = 192  # In a narrower layer, rounding takes as long as it saves.
_CACHE_BYTES = 2**30
_MIXED = 32  # channels that are rotated together
_ZERO = 128  # oneDNN takes unsigned inputs.
# Adding this rounds a float32, and leaves the integer in its last byte. A plain cast takes longer.
_ROUNDER = 2**23


def has_int8() -> bool:
    """Whether this CPU multiplies 8-bit integers faster than floats, and this torch can too."""
    # A compiled mmcv may hold torch back. Its version compares as a version, not as text.
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith('AVX')
    return is_x86 and torch.backends.mkldnn.is_available() and torch.__version__ >= '2.6'


def use_int8(encoder: nn.Module) -> None:
    """Replace the wide linear layers of a frozen encoder. Its state dict stays as it is.

    The first block stays in float32, since its errors would be over a third of all.
    """
    from huggingface_hub import constants

    folder = f'{constants.HF_ASSETS_CACHE}/hyro-mmseg/int8'
    store = DiskCache(encoder, folder, _CACHE_BYTES, settings=_MIXED)
    for name, layer in list(encoder.named_modules()):
        if '.0.' in name:
            continue
        is_wide = type(layer) is nn.Linear and min(layer.weight.shape) >= _NARROWEST
        if is_wide and layer.in_features % _MIXED == 0:
            encoder.set_submodule(name, Int8Linear(layer, store, name))
        elif type(layer) is nn.GELU:
            layer.approximate = 'none'  # It differs by less than the rounding, and is quicker.


class Int8Linear(nn.Module):
    """Stands in for a linear layer. Once ``store`` has its integers, its weight is never read."""

    def __init__(self, layer: nn.Linear, store: DiskCache, name: str) -> None:
        super().__init__()
        self.weight, self.bias, self._store, self._name = layer.weight, layer.bias, store, name

    def forward(self, inputs: Tensor) -> Tensor:
        rows = _mixed(inputs.flatten(0, -2))
        largest = torch.maximum(-rows.amin(1, keepdim=True), rows.amax(1, keepdim=True))
        steps = (largest / 127).clamp_(min=1e-20)
        integers = rows.mul_(1 / steps).add_(_ROUNDER + _ZERO).view(torch.int32).to(torch.uint8)
        sums = torch.ops.onednn.qlinear_pointwise(
            integers, 1.0, _ZERO, *self._packed, None, 1.0, 0, torch.float32, 'none', [], ''
        )
        bias = sums.new_zeros(()) if self.bias is None else self.bias
        return torch.addcmul(bias, sums, steps, out=sums).unflatten(0, inputs.shape[:-1])

    @cached_property
    def _packed(self) -> tuple[Tensor, Tensor, Tensor]:
        """The integers in oneDNN's layout, and the scale and the zero of each output."""
        if (rounded := self._store.read(self._name)) is None:
            self._store.write(self._name, rounded := round_weight(_mixed(self.weight.detach())))
        integers, scales = rounded
        zeros = torch.zeros(len(scales), dtype=torch.long)
        return torch.ops.onednn.qlinear_prepack(integers, None), scales, zeros

    def __getstate__(self) -> dict:
        return {name: value for name, value in vars(self).items() if name != '_packed'}


def round_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Give the integers of a weight ``(outputs, inputs)``, and the scale of each output.

    A CPU without VNNI adds two neighbouring products in 16 bits. An input can be 255, so no two
    neighbours may add up to more than 128, even if both are rounded up.
    """
    pairs = weight[:, 1:] + weight[:, :-1]
    scales = torch.maximum(weight.abs().amax(1), pairs.abs().amax(1)).clamp(min=1e-20) / 127
    return (weight / scales[:, None]).round().to(torch.int8), scales


def _mixed(rows: Tensor) -> Tensor:
    """Spread each channel of ``(n, channels)`` over its neighbours. Dot products stay the same."""
    return (rows.reshape(-1, _MIXED) @ rows.new_tensor(_rotation())).view(rows.shape)


@cache
def _rotation() -> np.ndarray:
    """Hadamard's matrix. Its rows take Rudin and Shapiro's signs, which spread a constant too."""
    places = range(_MIXED)
    flips = [[(i & (j ^ (i >> 1))).bit_count() for j in places] for i in places]
    return np.power(-1.0, flips) / _MIXED**0.5
