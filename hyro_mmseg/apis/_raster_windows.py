"""Labelling a raster of any size, one window at a time.

The tiles lie on one grid over the whole raster. A window is labelled with every tile that touches
it, so its labels are those that the whole raster would get, and its edges leave no seam.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hyro_mmseg._inference.protocol import Protocol
from hyro_mmseg._inference.tiles import Tile
from hyro_mmseg._objects.things import Objects
from hyro_mmseg._prediction import Prediction
from hyro_mmseg.apis._nodata import only_where
from hyro_mmseg.apis._raster_objects import WholeObjects
from hyro_mmseg.apis.predictor import Predictor
from hyro_mmseg.formats._maps import Piece
from hyro_mmseg.vocabulary import Vocabulary

if TYPE_CHECKING:
    from hyro_mmseg._rasters.reading import Raster

WINDOW = 3072  # About a window's side. A larger one takes more memory, and repeats fewer tiles.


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
    objects = WholeObjects()

    def label(kept: Tile, seen: Tile) -> Piece:
        result = replace(
            label_part(raster, seen, predictor, vocabulary, **options), confidence=None
        )
        if options.get('objects'):
            result = objects.settled(result, kept, seen)
        return Piece.of(result, seen.top, seen.left).cropped(*kept)

    return (label(*window) for window in windows)


def label_part(
    raster: 'Raster',
    part: Tile | None,
    predictor: Predictor,
    vocabulary: Vocabulary,
    objects: Objects = False,
    **options: Any,
) -> Prediction:
    """Label a part of a raster, or else all of it, and leave its nodata unlabelled."""
    pixels, valid = raster.read(part)
    if valid.any() or not part:
        result = predictor.predict(pixels, vocabulary, **options)
    else:
        result = Prediction(np.zeros(valid.shape, np.int64), None, pixels, vocabulary)
    result = only_where(replace(result, path=Path(raster.name)), valid)
    if not objects:
        return result
    tile = predictor.protocol(tile=options.get('tile')).tile_side
    return predictor.find_objects(result, objects, tile)
