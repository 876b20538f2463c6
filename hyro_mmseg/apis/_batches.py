"""Encoding several photos at once."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hyro_mmseg._inference.encoding import EncodedPhoto
from hyro_mmseg._inference.preparing import ImagePreparer
from hyro_mmseg._inference.protocol import Protocol
from hyro_mmseg._inference.tiles import Tile
from hyro_mmseg.errors import InputError


def encode_in_batches(
    model: Any,
    prepare: ImagePreparer,
    photos: Iterator[tuple[Path, np.ndarray | InputError]],
    protocol: Protocol,
    batch_size: int,
) -> Iterator[tuple[Path, EncodedPhoto | np.ndarray | InputError]]:
    """Give each file encoded as part of a batch, or else with its pixels or its error."""
    while batch := list(islice(photos, batch_size)):
        readable = {path: pixels for path, pixels in batch if not isinstance(pixels, InputError)}
        encoded = _encode_together(model, prepare, readable, protocol) if len(readable) > 1 else {}
        for path, pixels in batch:
            yield path, encoded.get(path, pixels)


@torch.inference_mode()
def _encode_together(
    model: Any, prepare: ImagePreparer, photos: dict[Path, np.ndarray], protocol: Protocol
) -> dict[Path, EncodedPhoto]:
    """Encode untiled photos in one pass. If that fails, return none, so that each goes alone."""
    try:
        views = [protocol.views(prepare(pixels)) for pixels in photos.values()]
        features = model.encode(torch.cat(views)).split(len(views[0]))
    except (InputError, torch.OutOfMemoryError):
        return {}
    return {
        path: EncodedPhoto(pixels, path, protocol, {Tile(0, 0, *pixels.shape[:2]): own}, model)
        for (path, pixels), own in zip(photos.items(), features, strict=True)
    }
