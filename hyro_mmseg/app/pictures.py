"""The pictures that the page shows. None holds anything of a photo's file but its pixels."""

import base64
import io
from pathlib import Path

import numpy as np
from PIL import Image

from hyro_mmseg.io.output.entries import Entry
from hyro_mmseg.io.photos import read_photo
from hyro_mmseg.results.prediction import Prediction
from hyro_mmseg.vocabulary import Vocabulary

_LARGEST_SIDE = 2560
_SMALLEST_OVERLAY = 1280  # A small photo's labels are enlarged, so that their outlines stay thin.
_THUMBNAIL = (160, 160)
_TINT = 105  # of 255: light enough to see the edges that are to be corrected
_OUTLINE = (255, 255, 255, 220)


def shown_photo(photo: Path) -> bytes:
    return _encoded(_shrunk(photo, (_LARGEST_SIDE, _LARGEST_SIDE)), 'JPEG', quality=90)


def thumbnail(photo: Path, entry: Entry, vocabulary: Vocabulary | None) -> bytes:
    """A small photo, tinted by its labels."""
    picture = _shrunk(photo, _THUMBNAIL)
    if entry.labels and vocabulary:
        with Image.open(entry.labels) as file:
            labels = np.asarray(file.resize(picture.size, Image.Resampling.NEAREST))
        if labels.ndim == 2:
            tints = _tints(vocabulary, entry.classes)
            layer = Image.fromarray(tints.take(labels, axis=0, mode='clip'))
            picture.paste(layer, mask=layer)
    return _encoded(picture, 'JPEG', quality=85)


def overlay_url(result: Prediction) -> str:
    """A see-through PNG that tints each class and outlines each object, as a data URL."""
    side = max(result.labels.shape)
    scale = min(max(side, _SMALLEST_OVERLAY), _LARGEST_SIDE) / side
    rows, columns = (
        ((np.arange(count := max(1, round(length * scale))) + 0.5) * length / count).astype(int)
        for length in result.labels.shape
    )
    pieces = result.labels.astype(np.int32)
    for number, one in enumerate(result.objects or (), 1):
        pieces[one.window][one.crop] = -number
    labels, pieces = result.labels[rows][:, columns], pieces[rows][:, columns]
    overlay = _tints(result.vocabulary, result.vocabulary.names).take(labels, axis=0, mode='clip')
    down, across = pieces[1:] != pieces[:-1], pieces[:, 1:] != pieces[:, :-1]
    overlay[1:][down] = overlay[:-1][down] = _OUTLINE
    overlay[:, 1:][across] = overlay[:, :-1][across] = _OUTLINE
    png = _encoded(Image.fromarray(overlay), 'PNG', compress_level=1)
    return f'data:image/png;base64,{base64.b64encode(png).decode()}'


def _tints(vocabulary: Vocabulary, names: tuple[str, ...]) -> np.ndarray:
    """RGBA for each name, and a last row for pixels without a label. The background has none."""
    colours = {
        name: (*colour, _TINT)
        for index, (name, colour) in enumerate(
            zip(vocabulary.names, vocabulary.palette, strict=True)
        )
        if index != vocabulary.background
    }
    return np.array([colours.get(name, (0, 0, 0, 0)) for name in (*names, '')], np.uint8)


def _shrunk(photo: Path, size: tuple[int, int]) -> Image.Image:
    if photo.suffix.lower() in ('.jpg', '.jpeg'):  # These decode far quicker at a smaller size.
        with Image.open(photo) as file:
            file.draft(None, size)
            pixels = read_photo(file).pixels
    else:
        pixels = read_photo(photo).pixels
    picture = Image.fromarray(pixels)
    picture.thumbnail(size)
    return picture


def _encoded(picture: Image.Image, kind: str, **settings: int) -> bytes:
    picture.save(buffer := io.BytesIO(), kind, **settings)
    return buffer.getvalue()
