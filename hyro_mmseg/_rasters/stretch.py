"""Bringing a raster's levels, of any type and range, to 8 bits."""

import math
from typing import NamedTuple

import numpy as np

_USUAL_WHITES = (1, 255, 4095, 65535)
_FILLS, _FAR_BELOW = (-32768, -9999, 65535), 2**14
_ROUND_WHITES = (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10)  # times a power of ten


class Stretch(NamedTuple):
    """The levels that become black and white. All bands share them, which keeps the colours."""

    black: float
    white: float

    @classmethod
    def of(cls, levels: np.ndarray) -> 'Stretch':
        """Span the 1st to the 99th percentile of some levels.

        Levels that start near 0 measure light. They go from 0 to a round number, so that the
        scenes of one survey mostly get the same stretch.
        """
        # A file may fill its margins with such a level, and not declare it as nodata.
        if (rest := levels[~np.isin(levels, _FILLS)]).size > 0 and np.abs(rest).max() < _FAR_BELOW:
            levels = rest
        low, high = np.percentile(levels.astype(float), (1, 99)).tolist() if levels.size else (0, 0)
        if low == high and high <= 0:
            return cls(low, low + 1)
        if low < high and not -high / 10 <= low <= high / 3:  # such as decibels, or heights
            return cls(low, high)
        power = 10.0 ** math.floor(math.log10(high))
        usual = [white for white in _USUAL_WHITES if high > 0.75 * white]
        whites = [*usual, *(power * white for white in _ROUND_WHITES)]
        return cls(0, next(white for white in whites if white >= high))

    def to_bytes(self, levels: np.ndarray) -> np.ndarray:
        scaled = levels.astype(np.result_type(levels, np.float32))
        np.fmin(np.fmax(scaled, self.black, out=scaled), self.white, out=scaled)  # NaN goes too.
        scaled -= self.black
        scaled *= 255 / (self.white - self.black)
        return np.rint(scaled, out=scaled).astype(np.uint8)
