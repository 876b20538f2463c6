"""From a photo to its features, which serve any list of classes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hyro_mmseg._inference.preparing import ImagePreparer
from hyro_mmseg._inference.protocol import Protocol
from hyro_mmseg._inference.tiles import Tile


class Features(NamedTuple):
    """The encoded views of an image: ``levels`` after the neck, and ``dense`` before it."""

    levels: Sequence[Tensor]
    dense: Tensor

    def split(self, views: int) -> list['Features']:
        """Split a batch into each image's features. Every image has that many views."""
        parts = zip(*(level.split(views) for level in (*self.levels, self.dense)), strict=True)
        return [Features(levels, dense) for *levels, dense in parts]


@dataclass(frozen=True, eq=False)
class EncodedPhoto:
    """What :meth:`Predictor.encode` returns. Give it to that predictor in place of the photo."""

    pixels: np.ndarray = field(repr=False)
    path: Path | None
    protocol: Protocol
    features: dict[Tile, Features] = field(repr=False)
    owner: object = field(repr=False)
    sam_features: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    """By the name of each SAM that has been asked about a click on it."""

    @property
    def tensor(self) -> Tensor:
        return to_tensor(self.pixels)


def encode_tiles(
    model: Any, prepare: ImagePreparer, pixels: np.ndarray, protocol: Protocol
) -> Iterator[Features]:
    """Encode the protocol's tiles of RGB ``(H, W, 3)``, each one only when it is needed."""
    for top, left, bottom, right in protocol.tiles(pixels.shape[:2]):
        part = pixels[top:bottom, left:right]
        yield model.encode(protocol.views(prepare(part), part.shape[:2]))


def to_tensor(pixels: np.ndarray) -> Tensor:
    """View pixels ``(H, W, 3)`` as ``(3, H, W)``."""
    return torch.from_numpy(pixels).permute(2, 0, 1)
