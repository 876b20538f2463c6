"""Remembering what a backbone has already computed."""

import hashlib
import json
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping

import torch
from torch import Tensor, nn

from hyro_mmseg.models.disk_cache import DiskCache, compute_dtype, versions_of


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
        if (weights := versions_of(parameters)) != self._weights:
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


class FeatureCache:
    """A frozen backbone's features of the images that it has seen, by their pixels.

    Args:
        settings: The backbone's config, which the features depend on too.
        folder: Keep them here, for later runs as well. By default they are kept in memory.
    """

    def __init__(
        self, backbone: nn.Module, settings: Mapping, gigabytes: float, folder: str | None
    ) -> None:
        self._backbone = backbone
        self._memory = OutputCache(backbone, gigabytes * 1e9)
        self._disk = None
        if folder:
            text = json.dumps(settings, default=repr, sort_keys=True)
            self._disk = DiskCache(backbone, folder, gigabytes * 1e9, text)

    def __len__(self) -> int:
        """The number of images in memory."""
        return len(self._memory)

    @torch.compiler.disable
    def __call__(self, images: Tensor) -> tuple[Tensor, ...]:
        """``backbone(images)``."""
        levels = zip(*map(self._features_of, images), strict=True)
        # In one layout wherever they come from, since a layout decides how sums are rounded.
        return tuple(torch.cat(level).contiguous().to(images.device) for level in levels)

    def _features_of(self, image: Tensor) -> tuple[Tensor, ...]:
        def compute() -> tuple[Tensor, ...]:
            return tuple(level.cpu() for level in self._backbone(image[None]))

        key = fingerprint(image)
        if self._disk is None:
            return self._memory.get(key, compute)
        if (features := self._disk.read(key)) is None:
            self._disk.write(key, features := compute())
        return features


def fingerprint(image: Tensor) -> Hashable:
    """A key made of the pixels themselves, so that no augmentation can be mistaken for another."""
    pixels = image.detach().float().contiguous().cpu().numpy()
    return pixels.shape, hashlib.sha256(pixels.data).digest()


def _size(tensors: tuple[Tensor, ...]) -> int:
    return sum(tensor.untyped_storage().nbytes() for tensor in tensors)


def _numeric_mode(device: torch.device) -> Hashable:
    """Outputs made under autocast or inference mode cannot stand in for ordinary ones."""
    return compute_dtype(device), torch.is_inference_mode_enabled()
