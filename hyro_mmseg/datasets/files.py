"""Reading photos and label files."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from pi_heif import register_heif_opener
from PIL import Image, ImageOps, PngImagePlugin

from hyro_mmseg.datasets.pixels import as_displayed
from hyro_mmseg.errors import InputError, reason
from hyro_mmseg.limits import MAX_PIXELS, check_image_size

register_heif_opener()


class Mask(NamedTuple):
    """What a label file holds.

    Attributes:
        ids: uint16 ``(H, W)``: grey levels or palette indices. An RGB file in colour has none.
        colours: ``0xRRGGBB`` as int32 ``(H, W)``, of an RGB or palette file.
        palette_greys: The level of each palette entry, if the palette could stand for grey ids.
    """

    ids: np.ndarray | None
    colours: np.ndarray | None = None
    palette_greys: np.ndarray | None = None


def name_of(file: object) -> object:
    """What to call a path, a file object or a PIL image in a message."""
    if isinstance(file, str | Path):
        return file
    return getattr(file, 'filename', None) or getattr(file, 'name', None) or 'The picture'


@contextmanager
def _decoding(source: object) -> Iterator[None]:
    """Name the source in whatever Pillow raises. Each of its decoders has errors of its own."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore', Image.DecompressionBombWarning)  # Our limit applies.
            yield
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(
            f'{source} has more pixels than the limit of {MAX_PIXELS:,}. '
            'Shrink it, or cut it into tiles.'
        ) from error
    except Exception as error:
        raise InputError(
            f'{source} cannot be read as a picture: {reason(error)}. Replace or remove it.'
        ) from error


@contextmanager
def _opened(file: str | Path | IO[bytes], upright: bool = True) -> Iterator[Image.Image]:
    """Open a picture, and turn it by its EXIF orientation if ``upright``."""
    path = name_of(file)
    with _decoding(path), Image.open(file) as picture:
        if picture.format == 'EPS':  # Pillow would hand it to Ghostscript.
            raise InputError(f'{path} is PostScript, which is a program. Save it as PNG.')
        check_image_size(*picture.size, path)
        if upright:
            ImageOps.exif_transpose(picture, in_place=True)
        yield picture


def _rgb(picture: Image.Image) -> np.ndarray:
    # Going straight to RGB warns of a palette with transparency.
    return np.array((picture.convert('RGBA') if picture.mode == 'P' else picture).convert('RGB'))


def read_image(path: str | Path | IO[bytes], upright: bool = True) -> np.ndarray:
    """Read a photo in any mode as RGB uint8 ``(H, W, 3)``, as a viewer would show it."""
    with _opened(path, upright) as picture:
        if picture.format != 'MPO' and getattr(picture, 'is_animated', False):
            warnings.warn(f'{name_of(path)} has several frames; the first is used.', stacklevel=2)
        return as_displayed(picture, name_of(path))


def rgb_of(picture: Image.Image) -> np.ndarray:
    """``read_image`` for a picture that is already open, which is left as it is."""
    source = name_of(picture)
    check_image_size(*picture.size, source)
    with _decoding(source):
        return as_displayed(ImageOps.exif_transpose(picture), source)


def upright_size(path: Path) -> tuple[int, int]:
    """A photo's height and width, once it is turned by its EXIF orientation."""
    with _opened(path) as picture:
        return picture.height, picture.width


def read_mask(path: str | Path) -> Mask:
    """A label map that was saved as a picture, in any mode."""
    with _opened(path) as picture:
        if picture.format == 'JPEG':
            raise InputError(f'{path} is a JPEG, which blurs ids. Save masks as PNG.')
        if _is_lossy(picture, Path(path)):
            raise InputError(f'{path} is compressed with loss, which blurs ids. Save masks as PNG.')
        if picture.mode in ('LA', 'RGBA') and _is_alpha_alone(picture):
            return Mask(_ids(np.asarray(picture.getchannel('A')), path))
        if picture.mode not in ('P', 'PA', 'RGB', 'RGBA', 'CMYK'):
            return Mask(_ids(np.atleast_3d(np.asarray(picture))[..., 0], path))
        rgb = _rgb(picture)
        colours = rgb @ np.array([1 << 16, 1 << 8, 1], np.int32)
        if picture.mode != 'P':
            return Mask(_greys(rgb), colours)
        indices = _ids(np.asarray(picture), path)
        greys = _greys(np.array(picture.getpalette() or ()).reshape(-1, 3))
        levels = [] if greys is None else greys.tolist()
        # A palette that repeats a level, or is just black and white, is there to be looked at.
        as_ids = indices.max() < len(set(levels)) == len(levels) and set(levels) != {0, 255}
        return Mask(indices, colours, greys if as_ids else None)


def _is_lossy(picture: Image.Image, path: Path) -> bool:
    if picture.format == 'WEBP':  # Its first chunk of pixels is "VP8L" if it is lossless.
        return re.findall(b'VP8[ L]', path.read_bytes())[0] != b'VP8L'
    in_tiff = 'jpeg' in str(picture.info.get('compression'))
    return in_tiff or picture.format in ('MPO', 'AVIF', 'HEIF')


def _is_alpha_alone(picture: Image.Image) -> bool:
    """Whether the picture is of one colour, and only its transparency varies."""
    *colours, alpha = (len(band.getcolors() or ()) for band in picture.split())
    return alpha > 1 and set(colours) == {1}


def _greys(rgb: np.ndarray) -> np.ndarray | None:
    return rgb[..., 0].astype(np.uint16) if (rgb == rgb[..., :1]).all() else None


def read_ade_mask(path: str | Path) -> Mask:
    """A ``_seg.png`` of the full ADE20K, which spreads a class id over red and green."""
    with _opened(path, upright=False) as picture:
        rgb = _rgb(picture).astype(np.uint16)
    return Mask(rgb[..., 0] // 10 * 256 + rgb[..., 1])


def read_mat_mask(path: str | Path) -> Mask:
    """One of PASCAL Context's MATLAB files."""
    from scipy.io import loadmat, whosmat

    try:
        height, width = {name: shape for name, shape, _ in whosmat(str(path))}['LabelMap']
        check_image_size(width, height, path)
        values = loadmat(str(path), variable_names=['LabelMap'])['LabelMap']
    except InputError:
        raise
    except Exception as error:  # SciPy has an error type for each way that a file can be damaged.
        raise InputError(f'{path} holds no readable LabelMap: {reason(error)}.') from error
    return Mask(_ids(values, path))


def _ids(values: np.ndarray, path: str | Path) -> np.ndarray:
    if ((ids := values.astype(np.uint16, order='C')) != values).any():
        raise InputError(f'{path} holds values that are not whole numbers from 0 to 65535.')
    return ids


def save_labels(
    labels: np.ndarray, num_classes: int, path: Path, notes: Mapping[str, str] | None = None
) -> None:
    """Write class indices as a grey PNG: of 8 bits if they stay below 255, else of 16."""
    info = PngImagePlugin.PngInfo()
    for key, text in (notes or {}).items():
        info.add_text(key, text)
    ids = labels.astype(np.uint8 if num_classes <= 255 else np.uint16)
    Image.fromarray(ids).save(path, pnginfo=info)
