"""A photo with its labels painted over it."""

import math

import numpy as np
from PIL import Image, ImageDraw

from hyro_mmseg.apis.fonts import legible
from hyro_mmseg.vocabulary import Vocabulary

_OPACITY = 0.55
_LONGEST_NAME = 40


def draw_overlay(image: np.ndarray, labels: np.ndarray, vocabulary: Vocabulary) -> Image.Image:
    """Tint an RGB uint8 ``(H, W, 3)`` by ``labels`` ``(H, W)``, and add a legend on the right.

    The photo is brought to the size of the labels, and ignored pixels are darkened. The legend
    names the classes that occur, the largest first.
    """
    palette = np.array([*vocabulary.palette, (0, 0, 0)], np.uint8)
    labels = np.minimum(labels, len(vocabulary))
    # Over the photo's own colours, a tint would no longer match its swatch.
    grey = Image.fromarray(image).convert('L').resize(labels.shape[::-1]).convert('RGB')
    tinted = np.array(Image.blend(grey, Image.fromarray(palette[labels]), _OPACITY))
    # A line between classes, since two names may come by similar colours.
    tinted[1:][labels[1:] != labels[:-1]] = 255
    tinted[:, 1:][labels[:, 1:] != labels[:, :-1]] = 255

    areas = np.bincount(labels.ravel())[: len(vocabulary)]
    present = np.argsort(-areas, kind='stable')[: np.count_nonzero(areas)]
    legend = _legend([(vocabulary.names[i], tuple(palette[i])) for i in present], len(labels))
    height, width = labels.shape
    canvas = Image.new('RGB', (width + legend.width, max(height, legend.height)), 'white')
    canvas.paste(Image.fromarray(tinted))
    canvas.paste(legend, (width, 0))
    return canvas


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
