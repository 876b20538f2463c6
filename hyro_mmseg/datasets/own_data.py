"""A user's own data: a folder of photos, a folder of masks and a class list."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hyro_mmseg.datasets.class_list import ClassList, parse_colour, read_class_list
from hyro_mmseg.datasets.files import read_mask
from hyro_mmseg.datasets.labels import LabelCoding, numbered
from hyro_mmseg.datasets.source import IMAGE_SUFFIXES, Pair, Source, list_files, pair_up, spread
from hyro_mmseg.errors import InputError
from hyro_mmseg.vocabulary import IGNORE_INDEX, Vocabulary

_MASK_SUFFIXES = [tag + suffix for tag in ('_mask', '') for suffix in IMAGE_SUFFIXES]
_MASKS_TO_INSPECT = 200


def open_folders(
    images: Path,
    masks: Path,
    classes: str | Path | Sequence[str],
    ignore: Sequence[int | str] = (),
    reduce_zero_label: bool = False,
) -> Source:
    """Pair each photo with the mask of the same name, or of that name and ``_mask``."""
    listed = (
        read_class_list(classes)
        if isinstance(classes, str | Path)
        else ClassList(Vocabulary.from_names(classes))
    )
    photos, labels = list_files(images, IMAGE_SUFFIXES), list_files(masks, _MASK_SUFFIXES)
    for folder, found in ((images, photos), (masks, labels)):
        if not found:
            problem = 'holds no pictures' if folder.is_dir() else 'is not a folder'
            raise InputError(f'{folder} {problem}. Expected files such as {folder / "a.png"}.')
    # A photo's own name may end in "_mask".
    for name in photos.keys() - labels.keys():
        if name.endswith('_mask') and (short := name.removesuffix('_mask')) not in photos:
            labels[name] = labels.pop(short, [])
    pairs, problems = pair_up(sorted(photos.keys() | labels.keys()), photos, labels)
    return Source(
        f'{images} with {len(listed.vocabulary)} classes',
        listed.vocabulary,
        _coding(listed, pairs, ignore, reduce_zero_label),
        pairs,
        problems,
        'A photo a.jpg needs one mask, a.png or a_mask.png. `hyro check_data` lists all faults.',
    )


def _coding(
    listed: ClassList, pairs: Sequence[Pair], ignore: Sequence[int | str], reduce_zero_label: bool
) -> LabelCoding:
    names = listed.vocabulary.names
    ignored_ids = [int(value) for value in ignore if str(value).isdigit()]
    ignored_colours = [parse_colour(value) for value in ignore if not str(value).isdigit()]
    if reduce_zero_label and (listed.ids or names[0].lower() == 'background'):
        cause = 'gives its own ids' if listed.ids else 'starts with "background", which is id 0'
        raise InputError(
            f'reduce_zero_label ignores id 0 and shifts the rest, but the class list {cause}. '
            'Leave reduce_zero_label out, or change the list.'
        )
    ids: Sequence[int] = listed.ids or range(reduce_zero_label, len(names) + reduce_zero_label)
    if len(names) <= 2 and not (listed.ids or reduce_zero_label or 255 in ignored_ids):
        ids = _black_and_white(pairs, len(names)) or ids

    # Where ids go past 255, it is no ignore value unless the user says so.
    usual = [0, IGNORE_INDEX, *([255] if max(ids) < 255 else [])]
    meanings = {**numbered(ids, usual), **dict.fromkeys(ignored_ids, IGNORE_INDEX)}
    if listed.ids:
        advice = 'Add it to the class list, or --ignore it.'
    else:
        advice = (
            f'The {len(names)} classes are read as ids {ids[0]} to {ids[-1]}. If id 0 is not the '
            'first of them, add it to the list or pass --reduce-zero-label. For raw ids, such as '
            "COCO's, give the list an id column."
        )
    colours, skipped = (
        [r << 16 | g << 8 | b for r, g, b in group]
        for group in (listed.vocabulary.colours, ignored_colours)
    )
    by_colour = {**numbered(colours), **dict.fromkeys(skipped, IGNORE_INDEX)}
    return LabelCoding(meanings, advice, by_colour)


def _black_and_white(pairs: Sequence[Pair], count: int) -> tuple[int, int] | None:
    """The ids 0 and 255, where a short list's masks use 255 for a class and never use 1."""
    seen: set[int] = set()
    for pair in spread(pairs, _MASKS_TO_INSPECT):
        try:
            ids, _, palette_greys = read_mask(pair.mask)
        except InputError:
            continue  # It is reported when its turn comes.
        if ids is not None:
            seen.update(np.unique(ids if palette_greys is None else palette_greys[ids]).tolist())
    if 255 not in seen or seen - {0, 255}:
        return None
    if count == 1:
        raise InputError(
            f'The masks in {pairs[0].mask.parent} hold 0 and 255, and there is one class. List '
            'the background before it, or pass --ignore 255 if that marks unlabelled pixels.'
        )
    return 0, 255
