"""Finding the photos in a folder."""

from collections.abc import Iterable
from pathlib import Path

from hyro_mmseg._prediction import LABELS_SUFFIX, OVERLAY_SUFFIX
from hyro_mmseg.datasets.source import IMAGE_SUFFIXES, list_inputs
from hyro_mmseg.errors import InputError

# Tried too, so that a photo which Pillow cannot read is reported rather than passed over.
_OTHER_SUFFIXES = ('.ppm', '.pgm')


def photos_in(folder: Path) -> list[Path]:
    """List the photos in and below a folder in order, leaving out our own output."""
    found: Iterable[list[Path]] = list_inputs(folder, IMAGE_SUFFIXES + _OTHER_SUFFIXES).values()
    paths = [
        p for same in found for p in same if not p.name.endswith((LABELS_SUFFIX, OVERLAY_SUFFIX))
    ]
    if not paths:
        raise InputError(f'{folder} holds no photo ({", ".join(IMAGE_SUFFIXES)}).')
    return sorted(paths)
