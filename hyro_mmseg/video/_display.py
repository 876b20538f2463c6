"""Converting a decoded frame to the RGB pixels that a player would show."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from hyro_mmseg._photos import to_pixels
from hyro_mmseg.limits import check_image_size
from hyro_mmseg.video._hdr import HLG, PQ, tone_map

# The colour matrices that FFmpeg converts, by their numbers in a file's tags: RGB, BT.709,
# unspecified, FCC, BT.470, SMPTE 170M, SMPTE 240M and BT.2020.
_KNOWN_MATRICES = (0, 1, 2, 4, 5, 6, 7, 9)


def displayed_pixels(frame: Any, aspect: Fraction, path: Path | str) -> np.ndarray:
    """Return RGB uint8 ``(H, W, 3)``: upright, in the standard range, and with square pixels.

    Args:
        frame: A PyAV frame.
        aspect: The width of a stored pixel over its height.
        path: Names the video in messages.
    """
    width = round(frame.width * aspect)
    check_image_size(width, frame.height, path)
    return to_pixels(_upright(_colours(frame, width), frame))


def has_known_colours(frame: Any) -> bool:
    """Whether FFmpeg can convert the frame's colour matrix. If not, the usual one is assumed."""
    return frame.colorspace in _KNOWN_MATRICES


def _colours(frame: Any, width: int) -> np.ndarray:
    """Convert a frame to RGB or RGBA of that width."""
    options: dict[str, Any] = {'width': width}
    if not has_known_colours(frame):
        options['src_colorspace'] = 'ITU601'
    if frame.color_trc in (PQ, HLG):
        levels = frame.to_ndarray(format='rgb48le', **options)
        return tone_map(levels, frame.color_trc, frame.color_primaries)
    has_alpha = any(component.is_alpha for component in frame.format.components)
    return frame.to_ndarray(format='rgba' if has_alpha else 'rgb24', **options)


def _upright(pixels: np.ndarray, frame: Any) -> np.ndarray:
    """Turn and mirror a frame's pixels to the nearest of the eight orientations."""
    from av.sidedata.sidedata import SideDataContainer

    try:  # In PyAV 17, frame.side_data makes a reference cycle, and so frames would pile up.
        matrix = SideDataContainer(frame).get('DISPLAYMATRIX')  # type: ignore[call-arg]
    except ValueError:  # PyAV 17 cannot list side data of the newest kinds, such as EXIF.
        return np.rot90(pixels, round(frame.rotation / 90))
    if matrix is None:
        return pixels
    # The matrix moves the point (x, y) to (a x + c y, b x + d y).
    a, b, _, c, d, *_ = np.frombuffer(matrix, np.int32).tolist()
    if abs(b) + abs(c) > abs(a) + abs(d):
        pixels, across, down = pixels.swapaxes(0, 1), c, b
    else:
        across, down = a, d
    return pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
