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

_MASK_SUFFIXES = [tag + suffix for tag in ('_mask', '.labels', '') for suffix in IMAGE_SUFFIXES]
_MASKS_TO_INSPECT = 200
_NAMES_OF_ZERO = ('background', 'bg', 'unlabeled', 'unlabelled', 'void')


def open_folders(
    images: Path,
    masks: Path,
    classes: str | Path | Sequence[str],
    ignore: Sequence[int | str] = (),
    reduce_zero_label: bool = False,
) -> Source:
    """Pair each photo with the mask of the same name, with or without ``_mask`` or ``.labels``."""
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
    for name in [name for name in labels if name.endswith('.overlay') and name not in photos]:
        del labels[name]  # `hyro predict` writes one beside each label map.
    # A photo's own name may end in "_mask".
    for name in photos.keys() - labels.keys():
        if name.endswith('_mask') and (short := name.removesuffix('_mask')) not in photos:
            labels[name] = labels.pop(short, [])
    pairs, problems = pair_up(sorted(photos.keys() | labels.keys()), photos, labels)
    coding = _coding(listed, pairs, ignore, reduce_zero_label)
    white = (
        ', 255 read as a class' if len(listed.vocabulary) == 2 and not coding.ignores(255) else ''
    )
    return Source(
        f'{images} with {len(listed.vocabulary)} classes{white}',
        listed.vocabulary,
        coding,
        pairs,
        problems,
        'A photo a.jpg needs one mask, a.png or a_mask.png. `hyro check_data` lists all faults.',
    )


def _coding(
    listed: ClassList, pairs: Sequence[Pair], ignore: Sequence[int | str], reduce_zero_label: bool
) -> LabelCoding:
    names = listed.vocabulary.names
    ignore = [ignore] if isinstance(ignore, int | str) else ignore
    ignored_ids = [int(value) for value in ignore if str(value).isdecimal()]
    if max(ignored_ids, default=0) > IGNORE_INDEX:
        raise InputError(f'The id to ignore, {max(ignored_ids)}, is above {IGNORE_INDEX}.')
    ignored_colours = [parse_colour(value) for value in ignore if not str(value).isdecimal()]
    if reduce_zero_label and (listed.ids or names[0].lower().strip('_') in _NAMES_OF_ZERO):
        cause = 'gives its own ids' if listed.ids else f'starts with "{names[0]}", which is id 0'
        raise InputError(
            f'reduce_zero_label ignores id 0 and shifts the rest, but the class list {cause}. '
            'Leave reduce_zero_label out, or change the list.'
        )
    ids: Sequence[int] = listed.ids or range(reduce_zero_label, len(names) + reduce_zero_label)
    if len(ids) <= 2 and 255 not in (*ids, *ignored_ids) and _black_and_white(pairs):
        if len(ids) == 1 or 0 not in ids:
            raise InputError(
                f'The masks in {pairs[0].mask.parent} hold only 0 and 255, so no class would be '
                'found. List the background, then the class that 255 marks, without '
                'reduce_zero_label. If 255 marks unlabelled pixels, pass --ignore 255.'
            )
        ids = [255 if id_ else 0 for id_ in ids]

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
    by_colour = {colour: meanings[id_] for colour, id_ in zip(colours, ids, strict=False)}
    return LabelCoding(meanings, advice, {**by_colour, **dict.fromkeys(skipped, IGNORE_INDEX)})


def _black_and_white(pairs: Sequence[Pair]) -> bool:
    """Whether the masks hold 255, and nothing else but 0. Then 255 marks a class."""
    seen: set[int] = set()
    sample = spread(pairs, _MASKS_TO_INSPECT)
    for count, pair in enumerate([*sample, *pairs]):
        if seen - {0, 255} or (count >= len(sample) and 255 in seen):
            break
        try:
            ids, _, palette_greys = read_mask(pair.mask)
        except InputError:
            continue  # It is reported when its turn comes.
        if ids is None:
            return False
        seen.update(np.unique(ids if palette_greys is None else palette_greys[ids]).tolist())
    return 255 in seen and seen <= {0, 255}
