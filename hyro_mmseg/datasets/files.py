"""Reading photos and label maps."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from hyro_mmseg.errors import InputError, reason


@contextmanager
def _upright(path: str | Path) -> Iterator[Image.Image]:
    """The picture as a viewer shows it: turned by its EXIF orientation, if it has one."""
    try:
        with Image.open(path) as picture:
            ImageOps.exif_transpose(picture, in_place=True)
            yield picture
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f'{path} cannot be read as a picture: {reason(error)}.') from error


def read_image(path: str | Path) -> np.ndarray:
    """A photo in any mode as RGB uint8 ``(H, W, 3)``."""
    with _upright(path) as picture:
        if picture.mode.startswith('I'):  # Pillow would clip 16-bit grey, not scale it.
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        elif picture.mode == 'P':  # Going straight to RGB warns of a transparent palette.
            picture = picture.convert('RGBA')
        return np.array(picture.convert('RGB'))


def read_ids(path: str | Path) -> np.ndarray:
    """The ids in a label map, as uint16 ``(H, W)``. A palette's colours are not looked at."""
    with _upright(path) as picture:
        ids = np.asarray(picture)
    if ids.ndim == 3:
        if ids.shape[2] >= 3 and (ids[..., :3] != ids[..., :1]).any():
            raise InputError(f'{path} holds colours, not class ids. Save it as grey or palette.')
        ids = ids[..., 0]
    if ((narrow := ids.astype(np.uint16)) != ids).any():
        raise InputError(f'{path} holds values that are not whole numbers from 0 to 65535.')
    return narrow
