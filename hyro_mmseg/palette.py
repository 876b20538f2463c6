"""Colours for class names."""

import colorsys
import hashlib
import math
from collections.abc import Sequence

_KEPT_APART = 24  # About as many colours as a reader can tell apart.
_DISTANCE = 110


def colours_of(names: Sequence[str]) -> list[list[int]]:
    """An RGB colour for each name, made from the name so that it is the same from run to run.

    In a short list, a name whose colour is close to an earlier one's takes a further choice.
    """
    colours: list[list[int]] = []
    used: set[tuple[int, ...]] = set()
    for name in names:
        digest = hashlib.shake_128(name.encode(errors='replace')).digest(96)
        choices = [_colour(*digest[i : i + 3]) for i in range(0, len(digest), 3)]
        # No two classes may share a colour, or a mask in colour could not be read back.
        choices = [choice for choice in choices if tuple(choice) not in used] or choices
        taken = colours if len(names) <= _KEPT_APART else []
        gaps = [min([_DISTANCE, *(math.dist(c, other) for other in taken)]) for c in choices]
        colours.append(choices[gaps.index(max(gaps))])
        used.add(tuple(colours[-1]))
    return colours


def _colour(hue: int, saturation: int, value: int) -> list[int]:
    """Never grey or dark, so that it shows on any photo."""
    rgb = colorsys.hsv_to_rgb(hue / 256, 0.5 + saturation / 510, 0.6 + value / 640)
    return [round(255 * channel) for channel in rgb]
