"""Colours for class names."""

import colorsys
import hashlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from skimage import color

_KEPT_APART = 24  # About as many colours as a reader can tell apart.
_RGB_DISTANCE = 110
_SEEN_DISTANCE = 27  # CIEDE2000. Two greens can be far apart in RGB, and still look alike.


def colours_of(names: Sequence[str]) -> list[list[int]]:
    """An RGB colour for each name, made from the name so that it is the same from run to run.

    In a short list, a name whose colour is close to an earlier one's takes a further choice.
    """
    return [list(colour) for colour in _colours_of(tuple(names))]


@lru_cache(maxsize=16)  # Each frame of a video asks again.
def _colours_of(names: tuple[str, ...]) -> list[list[int]]:
    colours: list[list[int]] = []
    used: set[tuple[int, ...]] = set()
    for name in names:
        digest = hashlib.shake_128(name.encode(errors='replace')).digest(96)
        choices = [_colour(*digest[i : i + 3]) for i in range(0, len(digest), 3)]
        # No two classes may share a colour, or a mask in colour could not be read back.
        choices = [choice for choice in choices if tuple(choice) not in used] or choices
        keep_apart = colours and len(names) <= _KEPT_APART
        colours.append(_first_distinct(choices, colours) if keep_apart else choices[0])
        used.add(tuple(colours[-1]))
    return colours


def _first_distinct(choices: list[list[int]], taken: list[list[int]]) -> list[int]:
    """The first choice that is far enough from every taken colour, or else the farthest."""
    new, old = np.broadcast_arrays(np.array(choices)[:, None], np.array(taken))
    in_rgb = np.linalg.norm(new - old, axis=2)
    seen = color.deltaE_ciede2000(color.rgb2lab(new / 255), color.rgb2lab(old / 255))
    gaps = np.minimum(in_rgb / _RGB_DISTANCE, seen / _SEEN_DISTANCE).min(1)
    return choices[int(gaps.clip(max=1).argmax())]


def _colour(hue: int, saturation: int, value: int) -> list[int]:
    """Never grey or dark, so that it shows on any photo."""
    rgb = colorsys.hsv_to_rgb(hue / 256, 0.5 + saturation / 510, 0.6 + value / 640)
    return [round(255 * channel) for channel in rgb]
