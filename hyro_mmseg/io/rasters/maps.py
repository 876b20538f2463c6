"""The formats with coordinates, which are written piece by piece."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from hyro_mmseg.errors import InputError, needing_extra
from hyro_mmseg.io.formats.writer import Files, Writer
from hyro_mmseg.io.rasters import open_raster
from hyro_mmseg.io.rasters.detection import has_bands
from hyro_mmseg.io.rasters.pieces import Piece, Preview
from hyro_mmseg.options import OPACITY
from hyro_mmseg.results.prediction import MAP_SUFFIX, Prediction
from hyro_mmseg.vocabulary import Vocabulary

if TYPE_CHECKING:
    from hyro_mmseg.io.rasters.reading import Raster


def write_maps(
    pieces: Iterable[Piece],
    raster: 'Raster',
    vocabulary: Vocabulary,
    drafts: Mapping[str, Path],
    opacity: float = OPACITY,
) -> None:
    """Fill the files that ``drafts`` has for ``geotiff``, ``geojson`` and ``overlay``, if any."""
    with ExitStack() as stack:
        files = [
            stack.enter_context(_open_map(kind, path, raster, vocabulary))
            for kind, path in drafts.items()
            if kind != 'overlay'
        ]
        if 'overlay' in drafts:
            files.append(preview := Preview(raster.shape))
        for piece in pieces:
            for file in files:
                file.add(piece)
            del piece  # Its memory is needed for the next one.
    if 'overlay' in drafts:
        preview.overlay(vocabulary, opacity).save(drafts['overlay'], 'PNG')


def read_pieces(
    label_map: Path, raster: 'Raster', vocabulary: Vocabulary, earlier: Path | None = None
) -> Iterator[Piece]:
    """Read a raster's ``labels.tif``, which may have been edited.

    Args:
        earlier: The GeoJSON that was written with it. Each object there keeps those of its pixels
            that still have its class.
    """
    from hyro_mmseg.io.rasters.geotiff import read_geotiff

    pieces = read_geotiff(label_map, raster, len(vocabulary))
    if earlier is None:
        return pieces
    with needing_extra('geo', 'GeoJSON'):
        from hyro_mmseg.io.rasters.geojson import EarlierObjects

    return map(EarlierObjects(earlier, raster, vocabulary).add_to, pieces)


class MapWriter(Writer):
    """Writes ``STEM`` + ``suffix`` for each raster that was labelled whole."""

    output = '.maps'  # No file describes the whole folder, so this one never exists.
    needs_photos = True
    kind: str
    suffix: str

    def photo_paths(self, stem: str, source: Path | None) -> list[Path]:
        return [self.path.parent / f'{stem}{self.suffix}']

    def write_photo(self, prediction: Prediction, stem: str, files: Files) -> None:
        if not (prediction.path and has_bands(prediction.path)):
            name = prediction.path or 'A picture without a file'
            warnings.warn(f'{name} has no coordinates, so it gets no {self.suffix}.', stacklevel=2)
            return
        with (
            open_raster(prediction.path) as raster,
            files.writing(*self.photo_paths(stem, prediction.path)) as draft,
        ):
            if raster.shape != prediction.labels.shape:
                raise InputError(f'{raster.name} was labelled at another size or orientation.')
            whole = Piece.from_prediction(prediction)
            write_maps([whole], raster, self.vocabulary, {self.kind: draft})


class GeoTiffWriter(MapWriter):
    """``STEM.labels.tif``: class indices on the raster's own grid, with a colour table."""

    kind, suffix = 'geotiff', MAP_SUFFIX


class GeoJsonWriter(MapWriter):
    """``STEM.geojson``: a polygon for each object, and for each region of any other class."""

    kind, suffix = 'geojson', '.geojson'


class _MapFile(Protocol):
    def add(self, piece: Piece) -> None: ...


def _open_map(
    kind: str, path: Path, raster: 'Raster', vocabulary: Vocabulary
) -> AbstractContextManager[_MapFile]:
    """Start a file in a raster's coordinates. It is complete when the block ends."""
    if kind == 'geotiff':
        from hyro_mmseg.io.rasters.geotiff import writing_geotiff

        return writing_geotiff(path, raster, vocabulary)
    with needing_extra('geo', 'GeoJSON'):
        from hyro_mmseg.io.rasters.geojson import writing_geojson

    return writing_geojson(path, raster, vocabulary)
