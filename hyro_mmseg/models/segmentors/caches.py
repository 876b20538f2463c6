"""Remembering what a backbone has already computed."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Hashable

import torch
from torch import Tensor, nn


class OutputCache:
    """The most recently used outputs of a module, forgotten when its weights change."""

    def __init__(self, module: nn.Module, max_bytes: float) -> None:
        self._module, self._max_bytes = module, max_bytes
        self._entries: OrderedDict[Hashable, tuple[Tensor, ...]] = OrderedDict()
        self._bytes = 0
        self._weights: list[tuple[int, int]] = []

    def __len__(self) -> int:
        return len(self._entries)

    def clear(self) -> None:
        self._entries.clear()
        self._bytes = 0

    @torch.compiler.disable
    def get(self, key: Hashable, compute: Callable[[], tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
        """``compute()``, which must depend on nothing but ``key`` and the module's weights."""
        parameters = list(self._module.parameters())
        if torch.is_grad_enabled() and any(p.requires_grad for p in parameters):
            return compute()  # A stored output could not pass gradients back.
        # torch counts every change in place, by an optimiser or by loading a state dict.
        weights = [(p.data_ptr(), p._version) for p in parameters]
        if weights != self._weights:
            self.clear()
            self._weights = weights

        key = (key, _numeric_mode(parameters[0].device))
        if key in self._entries:
            self._entries.move_to_end(key)
            return self._entries[key]
        outputs = self._entries[key] = compute()
        self._bytes += _size(outputs)
        while self._bytes > self._max_bytes:
            self._bytes -= _size(self._entries.popitem(last=False)[1])
        return outputs


def fingerprint(image: Tensor) -> Hashable:
    """A key made of the pixels themselves, so that no augmentation can be mistaken for another."""
    pixels = image.detach().float().contiguous().cpu().numpy()
    return pixels.shape, hashlib.sha256(pixels.data).digest()


def _size(tensors: tuple[Tensor, ...]) -> int:
    return sum(tensor.untyped_storage().nbytes() for tensor in tensors)


def _numeric_mode(device: torch.device) -> Hashable:
    """Outputs made under autocast or inference mode cannot stand in for ordinary ones."""
    probe = torch.empty(0, 0, device=device)
    return (probe @ probe).dtype, torch.is_inference_mode_enabled()
