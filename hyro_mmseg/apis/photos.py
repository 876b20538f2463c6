"""Finding the photos in a folder."""

from collections.abc import Iterable
from pathlib import Path

from hyro_mmseg._prediction import LABELS_SUFFIX, OVERLAY_SUFFIX
from hyro_mmseg.datasets.source import IMAGE_SUFFIXES, list_inputs
from hyro_mmseg.errors import InputError
from hyro_mmseg.formats._maps import GeoTiffWriter

# Tried too, so that a photo which Pillow cannot read is reported rather than passed over.
_OTHER_SUFFIXES = ('.ppm', '.pgm')
_OUR_SUFFIXES = (LABELS_SUFFIX, OVERLAY_SUFFIX, GeoTiffWriter.suffix)


def photos_in(folder: Path) -> list[Path]:
    """List the photos in and below a folder in order, leaving out our own output."""
    found: Iterable[list[Path]] = list_inputs(folder, IMAGE_SUFFIXES + _OTHER_SUFFIXES).values()
    paths = [path for same in found for path in same if not path.name.endswith(_OUR_SUFFIXES)]
    if not paths:
        raise InputError(f'{folder} holds no photo ({", ".join(IMAGE_SUFFIXES)}).')
    return sorted(paths)
