"""A labelling tool's export as a data set: finding its photos, and painting its shapes."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from hyro_mmseg.datasets.files import Mask, upright_size
from hyro_mmseg.datasets.labels import LabelCoding, numbered
from hyro_mmseg.datasets.source import IMAGE_SUFFIXES, Pair, Source, spread
from hyro_mmseg.errors import InputError, first_few
from hyro_mmseg.formats.export import Entry, Export, reading, tidy
from hyro_mmseg.limits import check_image_size
from hyro_mmseg.vocabulary import BACKGROUND, IGNORE_INDEX, Vocabulary

_PHOTOS_TO_INSPECT = 20
_GAPS = 0.1  # If shapes leave less of the photos than this, the rest is gaps, not a background.


def open_export(
    export: Export,
    images: Path,
    photos: Sequence[Path],
    vocabulary: Vocabulary | None,
    ignore: Sequence[str] = (),
) -> Source:
    """Pair an export's entries with ``photos``, which lie below ``images``.

    A pixel in no shape goes to the class ``background``, or is unlabelled if there is none.

    Args:
        vocabulary: The classes, if not the export's own. They are matched by name.
        ignore: Names of the export's classes to leave unlabelled.
    """
    entries, problems = _match(export.entries, images, photos)
    if not entries and not problems:
        examples = first_few(entry.photo for entry in export.entries) or 'none'
        raise InputError(
            f'{images} has none of the photos of {export.path}, which are: {examples}.'
        )
    notes = export.notes.copy()
    if not any(entry.shapes for entry in export.entries) and notes:
        raise InputError(f'{export.path} holds no masks. It has {_listed(notes)}.')
    notes['photos that it does not list, skipped'] = len(photos) - len(entries)
    notes['entries without a photo, skipped'] = len(export.entries) - len(entries)

    vocabulary = vocabulary or _own_classes(export, entries, ignore)
    rest = None if export.complete else vocabulary.background
    painter = _Painter(export, vocabulary, ignore, IGNORE_INDEX if rest is None else rest)
    pairs = []
    for photo, entry in entries.items():
        if not entry.shapes:
            notes[f'photos without shapes, {"skipped" if rest is None else "all background"}'] += 1
        if entry.shapes or rest is not None:
            name = photo.relative_to(images)
            pairs.append(Pair(name.with_suffix('').as_posix(), photo, export.path / name))
            painter.add(pairs[-1], entry)
    if not pairs and not problems:
        raise InputError(f'{export.path} has no shapes for the photos in {images}.')
    description = (
        f'{export.path} ({export.kind}) with {len(vocabulary)} classes; pixels in no shape are '
        f'{"unlabelled" if rest is None else BACKGROUND}'
    )
    return Source(
        f'{description}; {_listed(notes)}' if +notes else description,
        vocabulary,
        LabelCoding(numbered(range(len(vocabulary))), reader=painter),
        pairs,
        problems,
        'Give --images the folder that the paths in the export start from.',
        from_export=True,
    )


class _Painter:
    """Reads a pair's "mask", which is no file, by painting its entry's shapes."""

    def __init__(
        self, export: Export, vocabulary: Vocabulary, ignore: Sequence[str], rest: int
    ) -> None:
        self._ordered, self._rest = export.ordered, rest
        self._entries: dict[Path, tuple[Path, Entry]] = {}
        names = [tidy(name) for name in vocabulary.names]
        asked = zip(vocabulary.prompts, vocabulary.votes, strict=True)
        # An exact name comes before one in another case, and that before a synonym.
        self._indices: dict[str | int | None, int] = {
            **{tidy(prompt).casefold(): vote for prompt, vote in asked},
            **{name.casefold(): index for index, name in enumerate(names)},
            **{name: index for index, name in enumerate(names)},
            **{index: index for index in range(len(names))},
            **dict.fromkeys([None, *ignore], IGNORE_INDEX),
        }

    def add(self, pair: Pair, entry: Entry) -> None:
        for shape in entry.shapes:
            if self._index_of(shape.label) is None:
                raise InputError(
                    f'{shape.where} has the class {shape.label!r}, which the class list lacks. '
                    'Add it, or --ignore it.'
                )
        self._entries[pair.mask] = pair.image, entry

    def __call__(self, path: str | Path) -> Mask:
        photo, entry = self._entries[Path(path)]
        return Mask(_paint(entry, photo, self._index_of, self._rest, self._ordered))

    def _index_of(self, label: str | int | None) -> int | None:
        if isinstance(label, str) and label not in self._indices:
            label = label.casefold()
        return self._indices.get(label)


def _paint(entry: Entry, photo: Path, index_of: Callable, rest: int, ordered: bool) -> np.ndarray:
    height, width = size = entry.size or upright_size(photo)
    check_image_size(width, height, f'The entry for {entry.photo}')
    labels = np.full(size, rest, np.uint16)
    areas = np.full(size, labels.size, np.int32)  # of the shape that each pixel is now in
    for shape in entry.shapes:
        with reading(shape.where):
            if (mask := shape.draw(size)).shape != size:
                raise ValueError(f'its mask is not of {width} x {height} pixels')
        if not ordered:
            area = np.count_nonzero(mask)
            areas[mask := mask & (areas >= area)] = area
        labels[mask] = index_of(shape.label)
    return labels


def _own_classes(export: Export, entries: dict[Path, Entry], ignore: Sequence[str]) -> Vocabulary:
    """The export's classes, and last a background if its shapes leave much of the photos out."""
    used = (shape.label for entry in export.entries for shape in entry.shapes)
    names = [name for name in dict.fromkeys([*export.names, *used]) if name is not None]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f'{export.path} does not name its classes. Give them with --classes.')
    words = [str(name) for name in names if name not in ignore]
    if not export.complete and BACKGROUND not in map(str.casefold, [*words, *ignore]):
        sample = spread([pair for pair in entries.items() if pair[1].shapes], _PHOTOS_TO_INSPECT)
        left_out = [_paint(entry, photo, lambda _: 0, 1, True).mean() for photo, entry in sample]
        if len(words) < 2 or not left_out or np.mean(left_out) >= _GAPS:
            words.append(BACKGROUND)
    return Vocabulary.from_names(words)


def _match(
    entries: Sequence[Entry], images: Path, photos: Sequence[Path]
) -> tuple[dict[Path, Entry], list[str]]:
    """Each photo's entry, and a line on each clash.

    An entry's path must end the photo's. Only if none does, as where the export has the paths of
    another machine, may the photo's path within ``images`` end the entry's.
    """
    by_name = defaultdict(list)
    for photo in photos:
        by_name[_key(photo)[-1:]].append(photo)
    claims: dict[Path, list[Entry]] = defaultdict(list)
    problems = []
    for foreign in (False, True):
        for entry in entries:
            key = _key(entry.photo)
            own = {photo: _key(photo.relative_to(images)) for photo in by_name[key[-1:]]}
            found = [
                photo
                for photo in own
                if (_ends(key, own[photo]) if foreign else _ends(_key(photo.absolute()), key))
            ]
            found = [photo for photo in found if own[photo] == key] or found
            found = [photo for photo in found if entry.photo.endswith(photo.suffix)] or found
            if found[1:]:
                problems.append(f'{entry.photo} could be {found[0]} or {found[1]}')
            elif found:
                claims[found[0]].append(entry)
        if claims or problems:
            break
    problems += [f'{photo} has {len(c)} entries' for photo, c in claims.items() if c[1:]]
    return {photo: claims[photo][0] for photo in sorted(claims)}, problems


def _key(path: str | Path) -> tuple[str, ...]:
    """A path's parts, without its suffix and the folders by which YOLO tells photos from labels."""
    pure = PureWindowsPath(unicodedata.normalize('NFC', str(path)))  # It takes either slash.
    name = pure.stem if pure.suffix.lower() in (*IMAGE_SUFFIXES, '.txt') else pure.name
    return (*(part for part in pure.parts[:-1] if part not in ('images', 'labels', '..')), name)


def _ends(whole: tuple[str, ...], end: tuple[str, ...]) -> bool:
    return whole[-len(end) :] == end


def _listed(notes: Counter[str]) -> str:
    return '; '.join(f'{what}: {count:,}' for what, count in (+notes).items())
