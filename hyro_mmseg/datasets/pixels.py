"""Converting a picture of any depth or transparency to the RGB that a viewer would show."""

import warnings

import numpy as np
from PIL import Image, ImageStat

_MAX_12_BIT = 2**12 - 1
_FLOAT_OVERSHOOT = 4  # Floats up to this are read as a range of 0 to 1 with highlights above it.
_LIGHT = 224  # Marks of this mean grey level would vanish on white.


def as_displayed(picture: Image.Image, source: object) -> np.ndarray:
    """Convert to RGB uint8 ``(H, W, 3)``. ``source`` names the picture in a warning."""
    if picture.mode.startswith('I') or picture.mode == 'F':  # Pillow would clip, not scale.
        deep = picture.mode.startswith('I;16')
        picture = Image.fromarray(to_bytes(np.asarray(picture), deep, source))
    if picture.has_transparency_data:
        picture = _on_backdrop(picture.convert('RGBA'))
    return np.array(picture if picture.mode == 'RGB' else picture.convert('RGB'))


def to_bytes(levels: np.ndarray, is_16_bit: bool, source: object) -> np.ndarray:
    """Scale levels to uint8. Those that leave the top 4 of 16 bits unused are stretched."""
    levels = np.nan_to_num(levels, posinf=0, neginf=0)
    top = float(levels.max())
    if top > _MAX_12_BIT:
        levels = levels // 256
    elif top > 255 or (is_16_bit and top):
        white = 255 if top <= 255 else 2 ** int(top).bit_length() - 1
        warnings.warn(
            f'{source} uses only the levels up to {top:g} of 65535, so {white} is taken as white.',
            stacklevel=1,
        )
        levels = np.rint(levels * (255 / white))
    elif levels.dtype.kind == 'f' and top <= _FLOAT_OVERSHOOT:
        levels = np.rint(255 * levels)
    return levels.clip(0, 255).astype(np.uint8)


def _on_backdrop(picture: Image.Image) -> Image.Image:
    alpha = picture.getchannel('A')
    least, most = alpha.getextrema()
    if least == 255 or most == 0:  # Some programs write an unused alpha channel as all 0.
        return picture
    is_light = ImageStat.Stat(picture.convert('L'), alpha).mean[0] >= _LIGHT
    backdrop = Image.new('RGBA', picture.size, 'black' if is_light else 'white')
    return Image.alpha_composite(backdrop, picture)
