"""From what a label file holds to class indices."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from hyro_mmseg.datasets.files import Mask, read_mask
from hyro_mmseg.errors import InputError, first_few
from hyro_mmseg.vocabulary import IGNORE_INDEX

_UNKNOWN = -1


class LabelCoding:
    """What the ids and colours in a data set's label files mean.

    Args:
        ids: The class index, or ``IGNORE_INDEX``, of each id.
        advice: Ends the error for any other id. ``None`` ignores other ids.
        colours: The same for ``0xRRGGBB`` colours.
        reader: Reads a label file.
    """

    def __init__(
        self,
        ids: Mapping[int, int],
        advice: str | None = None,
        colours: Mapping[int, int] | None = None,
        reader: Callable[[str | Path], Mask] = read_mask,
    ) -> None:
        self._table = np.full(2**16, IGNORE_INDEX if advice is None else _UNKNOWN, np.int32)
        self._table[list(ids)] = list(ids.values())
        self._advice, self._colours, self._reader = advice, dict(colours or {}), reader

    def read(self, path: str | Path) -> np.ndarray:
        """Class indices, or ``IGNORE_INDEX``, as uint16 ``(H, W)``."""
        ids, colours, palette_greys = self._reader(path)
        if ids is not None and palette_greys is not None and self._knows(palette_greys):
            ids = palette_greys[ids]  # Saving a grey mask with a palette can renumber it.
        if colours is not None and (self._colours or ids is None):
            used = np.unique(colours).tolist()
            meanings = np.array([self._colours.get(colour, _UNKNOWN) for colour in used])
            labels = meanings[np.searchsorted(used, colours)]
            if _UNKNOWN not in meanings:
                return labels.astype(np.uint16)
            # The ids serve instead, unless a colour that we do know contradicts them.
            if ids is not None and (labels != self._table[ids])[labels != _UNKNOWN].any():
                ids = None
        if ids is None:
            strays = (f'#{colour:06x}' for colour in used if colour not in self._colours)
            raise InputError(
                f'{path} is a colour mask, and no class has the colour {first_few(strays)}. '
                'Give each class its colour in the class list, and --ignore any other.'
            )
        if not self._knows(ids):
            unknown = first_few(np.unique(ids[self._table[ids] == _UNKNOWN]))
            raise InputError(f'{path} has the id {unknown}, of no class. {self._advice}')
        return self._table[ids].astype(np.uint16)

    def ignores(self, id_: int) -> bool:
        return bool(self._table[id_] == IGNORE_INDEX)

    def _knows(self, ids: np.ndarray) -> bool:
        return bool((self._table[ids] != _UNKNOWN).all())

    def __deepcopy__(self, memo: dict) -> 'LabelCoding':
        return self  # It never changes, and MMEngine deep-copies whatever travels with a sample.


def numbered(ids: Iterable[int], ignored: Iterable[int] = ()) -> dict[int, int]:
    """Give the classes ``ids`` in order. An id that a class has is never ignored."""
    return {**dict.fromkeys(ignored, IGNORE_INDEX), **{id_: index for index, id_ in enumerate(ids)}}
