"""A photo with its labels painted over it."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from hyro_mmseg._fonts import legible
from hyro_mmseg.limits import check_share
from hyro_mmseg.vocabulary import Vocabulary

OPACITY = 0.55
_LONGEST_NAME = 40
_PIXELS_AT_ONCE = 2**21


def draw_overlay(
    image: np.ndarray,
    labels: np.ndarray,
    vocabulary: Vocabulary,
    opacity: float = OPACITY,
    named: Sequence[int] | None = None,
) -> Image.Image:
    """Tint an RGB uint8 ``(H, W, 3)`` by ``labels`` ``(H, W)``, and add a legend on the right.

    The photo is brought to the size of the labels. A background class is not tinted, and ignored
    pixels are darkened. The legend names the other classes that occur, the largest first,
    or else those in ``named``.
    """
    check_share('opacity', opacity)
    height, width = labels.shape
    if image.shape[:2] != labels.shape:
        image = np.asarray(Image.fromarray(image).resize((width, height)))
    palette = np.array([*vocabulary.palette, (0, 0, 0)], np.uint8)
    areas = count_pixels(labels, len(vocabulary))
    if vocabulary.background is not None:
        areas[vocabulary.background] = 0
    present = np.argsort(-areas, kind='stable')[: np.count_nonzero(areas)]
    listed = present if named is None else named
    legend = _legend([(vocabulary.names[i], tuple(palette[i])) for i in listed], height)
    canvas = Image.new('RGB', (width + legend.width, max(height, legend.height)), 'white')
    canvas.paste(legend, (width, 0))
    for rows in _bands(labels):
        rows = slice(max(0, rows.start - 1), rows.stop)  # with the row above, to find boundaries
        ids = np.minimum(labels[rows], len(vocabulary))
        tinted = _tint(image[rows], ids, palette, vocabulary.background, opacity)
        skipped = int(rows.start > 0)
        canvas.paste(Image.fromarray(tinted[skipped:]), (0, rows.start + skipped))
    return canvas


def count_pixels(
    labels: np.ndarray, num_classes: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """The number of pixels of each class, or the sum of their ``weights`` ``(H, W)``."""
    counts = (
        np.bincount(
            labels[rows].ravel(), None if weights is None else weights[rows].ravel(), num_classes
        )
        for rows in _bands(labels)
    )
    return np.sum([band[:num_classes] for band in counts], axis=0)


def _bands(labels: np.ndarray) -> list[slice]:
    """A few rows at a time, so that a large picture is never copied whole."""
    step = max(2, _PIXELS_AT_ONCE // labels.shape[1])
    return [slice(top, top + step) for top in range(0, len(labels), step)]


def _tint(
    image: np.ndarray, ids: np.ndarray, palette: np.ndarray, plain: int | None, opacity: float
) -> np.ndarray:
    colours = palette[ids]
    tinted = np.array(Image.blend(Image.fromarray(image), Image.fromarray(colours), opacity))
    np.copyto(tinted, image, where=(ids == plain)[..., None])
    if opacity:  # A line between classes, since two names may come by similar colours.
        tinted[1:][ids[1:] != ids[:-1]] = 255
        tinted[:, 1:][ids[:, 1:] != ids[:, :-1]] = 255
    return tinted


def _legend(entries: list[tuple[str, tuple]], height: int) -> Image.Image:
    """Swatches with names, in as many columns as it takes to stay within ``height``."""
    size = max(12, height // max(32, 1 + len(entries) * 3 // 4))  # two columns, if that is legible
    line = round(1.5 * size)
    names = [' '.join(name.split()) for name, _ in entries]
    names = [n if len(n) <= _LONGEST_NAME else n[: _LONGEST_NAME - 1] + '…' for n in names]
    texts = [legible(name, size) for name in names]
    rows = max(1, (height - size) // line)
    column = line + size + math.ceil(max((font.getlength(t) for t, font in texts), default=0))
    legend = Image.new('RGB', (column * math.ceil(len(names) / rows), rows * line + size), 'white')
    draw = ImageDraw.Draw(legend)
    for index, ((text, font), (_, colour)) in enumerate(zip(texts, entries, strict=True)):
        x, y = index // rows * column + size // 2, index % rows * line + size // 2
        draw.rectangle((x, y, x + size, y + size), colour)
        draw.text((x + line, y + size / 2), text, 'black', font, anchor='lm')
    return legend
