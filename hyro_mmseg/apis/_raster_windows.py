"""Labelling a raster of any size, one window at a time.

The tiles lie on one grid over the whole raster. A window is labelled with every tile that touches
it, so its labels are those that the whole raster would get, and its edges leave no seam.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, pairwise, product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hyro_mmseg._inference.protocol import Protocol
from hyro_mmseg._inference.tiles import Tile
from hyro_mmseg._instance import Box, Instance
from hyro_mmseg._prediction import Prediction
from hyro_mmseg.apis._nodata import only_where
from hyro_mmseg.apis.predictor import Predictor
from hyro_mmseg.formats._maps import Piece
from hyro_mmseg.vocabulary import Vocabulary

if TYPE_CHECKING:
    from hyro_mmseg._rasters.reading import Raster

WINDOW = 4096  # About a window's side. A larger one takes more memory, and repeats fewer tiles.


class Window(NamedTuple):
    """The part of a raster that is ``kept``, and the tiles that touch it, which are ``seen``."""

    kept: Tile
    seen: Tile


def windows_of(shape: tuple[int, int], protocol: Protocol) -> list[Window]:
    """Cover a raster, row by row."""
    rows = _grouped([(tile.top, tile.bottom) for tile in protocol.tiles((shape[0], 1))])
    columns = _grouped([(tile.left, tile.right) for tile in protocol.tiles((1, shape[1]))])
    return [
        Window(*(Tile(y[0], x[0], y[1], x[1]) for y, x in zip(down, across, strict=True)))
        for down, across in product(rows, columns)
    ]


def _grouped(tiles: Sequence[tuple[int, int]]) -> Iterator[tuple[tuple[int, int], ...]]:
    """Along one side, give what each window keeps and what it sees, as starts and stops."""
    per_window = max(2, WINDOW // tiles[1][0]) if tiles[1:] else 1
    starts = [start for start, _ in tiles[:-1:per_window]] or [0]
    for start, stop in pairwise([*starts, tiles[-1][1]]):
        touching = [tile for tile in tiles if tile[0] < stop and tile[1] > start]
        yield (start, stop), (touching[0][0], touching[-1][1])


def label_windows(
    raster: 'Raster',
    windows: Sequence[Window],
    predictor: Predictor,
    vocabulary: Vocabulary,
    **options: Any,
) -> Iterator[Piece]:
    """Label each window. ``options`` are those of :meth:`Predictor.predict`."""
    numbering = _Numbering()

    def label(kept: Tile, seen: Tile) -> Piece:
        pixels, valid = raster.read(seen)
        if valid.any():
            result = predictor.predict(pixels, vocabulary, **options)
        else:
            result = Prediction(np.zeros(valid.shape, np.int64), None, pixels, vocabulary)
        result = only_where(replace(result, confidence=None), valid)
        result = replace(result, objects=numbering.numbered(result.objects or [], seen))
        return Piece.of(result, seen.top, seen.left).cropped(*kept)

    return (label(*window) for window in windows)


class _Numbering:
    """Gives an object that several windows see the same ``track_id`` in each."""

    def __init__(self) -> None:
        self._earlier: list[tuple[Tile, list[Instance]]] = []  # with boxes in the raster
        self._unused = count(1)

    def numbered(self, objects: list[Instance], seen: Tile) -> list[Instance]:
        """Number the objects of the next window."""
        self._earlier = [(tile, own) for tile, own in self._earlier if tile.bottom > seen.top]
        known = [
            (shared, other)
            for tile, own in self._earlier
            if (shared := _overlap(_box(tile), _box(seen)))
            for other in own
            if _overlap(other.box, shared)
        ]
        shift = seen.left, seen.top, seen.left, seen.top
        placed = [replace(one, box=tuple(np.add(one.box, shift).tolist())) for one in objects]
        numbers = [_number_among(known, one) or next(self._unused) for one in placed]

        def with_numbers(some: list[Instance]) -> list[Instance]:
            return [replace(one, track_id=n) for one, n in zip(some, numbers, strict=True)]

        self._earlier.append((seen, with_numbers(placed)))
        return with_numbers(objects)


def _number_among(known: list[tuple[Box, Instance]], one: Instance) -> int | None:
    """The number of the object that is mostly the same, within the box that both windows saw."""
    for shared, other in known:
        if other.label == one.label and (box := _overlap(one.box, other.box)):
            both = np.count_nonzero(_within(one, box) & _within(other, box))
            if 2 * both > _within(one, shared).sum() + _within(other, shared).sum() - both:
                return other.track_id
    return None


def _box(tile: Tile) -> Box:
    return tile.left, tile.top, tile.right, tile.bottom


def _overlap(a: Box, b: Box) -> Box | None:
    left, top, right, bottom = max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])
    return (left, top, right, bottom) if left < right and top < bottom else None


def _within(one: Instance, box: Box) -> np.ndarray:
    """The part of an object's crop that lies in a box."""
    left, top, right, bottom = np.subtract(box, one.box[:2] * 2).clip(0)
    return one.crop[top:bottom, left:right]
