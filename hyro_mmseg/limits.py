"""The largest inputs that are accepted. Each is checked before its memory is taken."""

from collections.abc import Iterable
from pathlib import Path

from hyro_mmseg.errors import InputError

MAX_PIXELS = 160_000_000
MAX_CLASSES = 10_000
MAX_PROMPTS = 20_000
MAX_NAME_LENGTH = 1000
"""In characters, of a class name or a prompt."""

MAX_SCORES = 4_000_000_000
"""Classes times pixels, when every score is kept: 16 GB."""

MAX_TABLE_BYTES = 2_000_000
"""Of a class list in text or CSV."""

MAX_JSON_BYTES = 64_000_000
"""Of a class list in JSON, which may be a whole file of COCO annotations."""

MAX_ONNX_PROMPTS = 1000
"""An ONNX file holds the scores of all its prompts at once."""

MAX_EXPORT_BYTES = 1_000_000_000
"""Of one file of a labelling tool's export."""

MAX_ARCHIVE_BYTES = 4_000_000_000
"""Of all that a zip archive holds."""


def check_file_size(path: Path, limit: int) -> None:
    if (size := path.stat().st_size) > limit:
        raise InputError(f'{path} has {size:,} bytes, and the limit is {limit:,}. Split it.')


def check_image_size(width: int, height: int, source: object) -> None:
    """Refuse a picture without pixels, or with too many. ``source`` names it in the message."""
    if min(width, height) < 1:
        raise InputError(f'{source} is {width} x {height} pixels, so it is empty.')
    if int(width) * int(height) > MAX_PIXELS:
        raise InputError(
            f'{source} is {width:,} x {height:,} pixels, and the limit is {MAX_PIXELS:,} in all. '
            'Shrink it, or cut it into tiles.'
        )


def check_score_count(classes: int, height: int, width: int) -> None:
    if (count := classes * height * width) > MAX_SCORES:
        raise InputError(
            f'The scores of {classes:,} classes on {width:,} x {height:,} pixels would take '
            f'{4 * count / 1e9:.0f} GB, and the limit is {4 * MAX_SCORES / 1e9:.0f}. Shrink the '
            'photo, or do without scores.'
        )


def check_class_count(classes: int, prompts: int = 0) -> None:
    for count, limit, what in (
        (classes, MAX_CLASSES, 'classes'),
        (prompts, MAX_PROMPTS, 'prompts'),
    ):
        if count > limit:
            raise InputError(f'There are {count:,} {what}, and the limit is {limit:,}. Use fewer.')


def check_name_lengths(names: Iterable[str]) -> None:
    for name in names:
        if len(name) > MAX_NAME_LENGTH:
            raise InputError(
                f'The name {name[:40]!r}... has {len(name):,} characters, and the limit is '
                f'{MAX_NAME_LENGTH:,}. Shorten it.'
            )


def check_share(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise InputError(f'{name} goes from 0 to 1, and {value} does not.')
