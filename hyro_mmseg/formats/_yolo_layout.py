"""Where the label files of a YOLO data set lie."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from hyro_mmseg.formats.export import read_text

IMAGES, LABELS, CLASS_LIST = 'images', 'labels', 'classes.txt'
_SPLITS = ('train', 'val', 'validation', 'test')
_RESULTS = 'runs'  # Ultralytics saves its predictions there, as label files.
# What Ultralytics takes for a photo.
_SUFFIXES = ('.avif', '.bmp', '.heic', '.heif', '.jpeg', '.jpg', '.png', '.tif', '.tiff', '.webp')


def labels_below(folder: Path) -> list[Path]:
    """The label files of a folder that is, holds or lies in one called ``labels``."""
    inside = LABELS in folder.absolute().parts[-2:]
    files = folder.rglob('[!.]*.txt' if inside else f'{LABELS}/**/[!.]*.txt')
    return sorted(
        {
            file
            for file in files
            if file.name != CLASS_LIST
            and _RESULTS not in file.relative_to(folder).as_posix().split(LABELS)[0].split('/')
        }
    )


def labels_of_splits(settings: Mapping, folder: Path) -> list[Path]:
    """The label file of each photo in the splits of a ``data.yaml`` that lies in ``folder``.

    A photo without objects needs no label file, so some of these may not exist. A split with none
    at all has not been labelled, and is left out.
    """
    given = Path(settings.get('path') or '')
    # A path that is nowhere to be found is of another machine.
    root = next((path for path in (folder / given, given) if path.is_dir()), folder)
    files = set()
    for split in (settings.get(name) or [] for name in _SPLITS):
        for place in [split] if isinstance(split, str) else split:
            labels = set(_labels_of_split(root / place))
            if not labels:  # Roboflow writes ../train/images for train/images.
                labels = set(_labels_of_split(root / place.removeprefix('../')))
            if any(path.is_file() for path in labels):
                files |= labels
    return sorted(files)


def _labels_of_split(place: Path) -> Iterator[Path]:
    """``place`` is a folder of photos, or a text file that lists them."""
    place = Path(os.path.normpath(place.absolute()))
    if place.is_file():
        lines = filter(str.strip, read_text(place).splitlines())
        photos = [place.parent / line.strip().replace('\\', '/') for line in lines]
    else:
        photos = [path for path in place.rglob('[!.]*') if path.suffix.lower() in _SUFFIXES]
        if (labels := _label_folder(place)) != place:  # An export may come without its photos.
            yield from (path for path in labels.rglob('[!.]*.txt') if path.name != CLASS_LIST)
    yield from (_label_folder(photo.parent) / f'{photo.stem}.txt' for photo in photos)


def _label_folder(photos: Path) -> Path:
    """The last folder called ``images`` becomes ``labels``."""
    return Path(f'/{LABELS}/'.join(f'{photos.as_posix()}/'.rsplit(f'/{IMAGES}/', 1)))
