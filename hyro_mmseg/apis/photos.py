"""Convert a path, bytes, a PIL image, an array or a tensor to RGB pixels."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np
import torch
from PIL import Image

from hyro_mmseg.datasets.files import read_image, rgb_of
from hyro_mmseg.datasets.pixels import to_bytes
from hyro_mmseg.datasets.source import IMAGE_SUFFIXES, list_inputs
from hyro_mmseg.errors import InputError
from hyro_mmseg.limits import check_image_size

Photo = str | os.PathLike | bytes | IO[bytes] | Image.Image | np.ndarray | torch.Tensor

LABELS_SUFFIX, OVERLAY_SUFFIX = '.labels.png', '.overlay.png'

# Tried too, so that a photo which Pillow cannot read is reported rather than passed over.
_OTHER_SUFFIXES = ('.ppm', '.pgm')


def local_path(given: str | os.PathLike) -> Path:
    """With ``~`` expanded. Unlike ``Path.expanduser``, it lets a file be called ``~draft.jpg``."""
    return Path(os.path.expanduser(given))


def to_pixels(photo: Photo) -> np.ndarray:
    """Convert a photo to upright RGB uint8 ``(H, W, 3)``. A tensor is ``(3, H, W)`` or that."""
    if isinstance(photo, str | os.PathLike):
        return read_image(local_path(photo))
    if isinstance(photo, Image.Image):
        check_image_size(photo.width, photo.height, 'The image')
        return rgb_of(photo)
    if isinstance(photo, bytes | bytearray | memoryview):
        return read_image(io.BytesIO(photo))
    if isinstance(photo, torch.Tensor):
        photo = _to_array(photo)
    if not isinstance(photo, np.ndarray):
        if hasattr(photo, 'read'):
            return read_image(photo)
        raise InputError(
            'Give a path, bytes, a binary file, a PIL image, an array or a tensor, '
            f'not {type(photo).__name__}.'
        )
    if photo.ndim not in (2, 3) or photo.shape[2:] not in ((), (1,), (3,), (4,)) or not photo.size:
        raise InputError(f'An array is (H, W, 3) RGB, RGBA or grey, not of shape {photo.shape}.')
    check_image_size(photo.shape[1], photo.shape[0], 'The array')
    levels = _to_bytes(np.atleast_3d(photo))
    if levels.shape[2] == 4:
        return rgb_of(Image.fromarray(levels))
    return np.broadcast_to(levels, (*photo.shape[:2], 3)).copy()


def photos_in(folder: Path) -> list[Path]:
    """The photos in and below a folder, in order, without our own output."""
    found: Iterable[list[Path]] = list_inputs(folder, IMAGE_SUFFIXES + _OTHER_SUFFIXES).values()
    paths = [
        p for same in found for p in same if not p.name.endswith((LABELS_SUFFIX, OVERLAY_SUFFIX))
    ]
    if not paths:
        raise InputError(f'{folder} holds no photo ({", ".join(IMAGE_SUFFIXES)}).')
    return sorted(paths)


def _to_array(tensor: torch.Tensor) -> np.ndarray:
    """Channels last. A tensor has them first, as torchvision's do, unless it cannot have."""
    if tensor.ndim == 4 and len(tensor) == 1:
        tensor = tensor[0]
    if tensor.ndim == 3 and len(tensor) in (1, 3, 4):
        tensor = tensor.permute(1, 2, 0)
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)


def _to_bytes(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if array.dtype == np.uint16:
        return to_bytes(array, True, 'The array')
    top = 1 if array.dtype.kind in 'fb' else 255
    if array.dtype.kind not in 'fbiu' or not 0 <= array.min() <= array.max() <= top:
        raise InputError(
            f'An array is uint8 from 0 to 255 or float from 0 to 1. This {array.dtype} one is not.'
        )
    return np.rint(array * (255 / top)).astype(np.uint8)
