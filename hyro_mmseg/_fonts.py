"""Finding a font that has the letters of a name, in any script."""

from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import matplotlib
from matplotlib.ft2font import FT2Font
from PIL import ImageFont

_DEFAULT = str(Path(matplotlib.get_data_path(), 'fonts', 'ttf', 'DejaVuSans.ttf'))


def font_of(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(_DEFAULT, size)


def legible(text: str, size: int) -> tuple[str, ImageFont.FreeTypeFont]:
    """The text, and the font that has most of its letters. Any that it lacks become escapes."""
    letters = set(map(ord, text))
    best, lacking = _DEFAULT, letters - _letters_of(_DEFAULT)
    for path in _fallbacks() if lacking else ():
        if len(rest := letters - _letters_of(path)) < len(lacking):
            best, lacking = path, rest
        if not lacking:
            break
    spelt = text.translate({code: f'[U+{code:04X}]' for code in lacking})
    return spelt, ImageFont.truetype(best, size)


def _fallbacks() -> Iterator[str]:
    """The Chinese, Japanese and Korean font that comes with the install, then the system's."""
    if (package := find_spec('noto_cjk_sans_otc')) and package.origin:
        yield from map(str, Path(package.origin).parent.glob('*.ttc'))
    yield from _system_fonts()


@cache
def _system_fonts() -> list[str]:
    from matplotlib.font_manager import findSystemFonts

    # Apple's LastResort claims every letter, and draws each as a box.
    paths = (path for path in findSystemFonts() if 'lastresort' not in path.lower())
    return sorted(paths, key=lambda path: ('Sans' not in path, 'Regular' not in path, path))


@cache
def _letters_of(path: str) -> frozenset[int]:
    try:
        face = FT2Font(path)
    except (OSError, RuntimeError):
        return frozenset()
    return frozenset(face.get_charmap() if face.scalable else ())
