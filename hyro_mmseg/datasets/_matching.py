"""Finding the photo that each entry of an export refers to."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from hyro_mmseg.datasets.source import IMAGE_SUFFIXES
from hyro_mmseg.formats.export import Entry

# Label Studio puts eight random digits before the name of a file that it stores or exports.
_STUDIO_PREFIX = re.compile(r'[0-9a-f]{8}(-|__)')
# YOLO tells photos from labels by these folders. We write a user's own `images` as `_images`.
_IGNORED_FOLDER = re.compile(r'_*images|labels|\.{0,2}')

_Parts = tuple[str, ...]


class Matches(NamedTuple):
    """The outcome of :func:`match_photos`.

    Attributes:
        entries: The entry of each photo that has one.
        missing: The entries that no photo was found for.
        problems: A line on each entry that fits several photos, and on each photo with several.
        renamed: How many entries had a name that Label Studio gave the photo.
    """

    entries: dict[Path, Entry]
    missing: list[Entry]
    problems: list[str]
    renamed: int


def match_photos(entries: Sequence[Entry], images: Path, photos: Sequence[Path]) -> Matches:
    """Pair entries with ``photos``, which lie below ``images``.

    An entry's path must end the photo's. Only if none does, as where the export has the paths of
    another machine, may the photo's path within ``images`` end the entry's. An entry that is still
    left over is looked up among the names that Label Studio would give the photos.
    """
    index = _PhotoIndex(images, photos)
    candidates = [index.ending_in(entry.photo) for entry in entries]
    if not any(candidates):
        candidates = [index.at_end_of(entry.photo) for entry in entries]

    claims: dict[Path, list[Entry]] = defaultdict(list)
    missing, problems, renamed = [], [], 0
    for entry, found in zip(entries, candidates, strict=True):
        if not found and (found := index.renamed_to(entry.photo)):
            renamed += 1
        if len(found) > 1:
            problems.append(f'{entry.photo} could be {found[0]} or {found[1]}')
        elif found:
            claims[found[0]].append(entry)
        else:
            missing.append(entry)
    problems += [
        f'{photo} has {len(own)} entries, such as {own[0].photo} and {own[1].photo}'
        for photo, own in claims.items()
        if len(own) > 1
    ]
    matched = {photo: claims[photo][0] for photo in sorted(claims)}
    return Matches(matched, missing, problems, renamed)


class _PhotoIndex:
    """Photos by their paths. A look-up takes the same time however many share a name."""

    def __init__(self, images: Path, photos: Sequence[Path]) -> None:
        self._by_path, self._by_ending, self._by_stored_name = _Table(), _Table(), _Table()
        for photo in photos:
            whole, suffix = _split(photo.absolute().as_posix())
            self._by_path.add([_split(photo.relative_to(images).as_posix())[0]], suffix, photo)
            self._by_ending.add(_endings(whole), suffix, photo)
            self._by_stored_name.add({(name,) for name in _stored_names(whole[-1])}, suffix, photo)

    def ending_in(self, path: str) -> list[Path]:
        """The photos whose whole path ends in ``path``."""
        for parts, suffix in map(_split, _spellings(path)):
            if found := self._by_path.get(parts, suffix) or self._by_ending.get(parts, suffix):
                return found
        return []

    def at_end_of(self, path: str) -> list[Path]:
        """The photos whose path within their folder is the longest that ends ``path``."""
        for parts, suffix in map(_split, _spellings(path)):
            for ending in _endings(parts):
                if found := self._by_path.get(ending, suffix):
                    return found
        return []

    def renamed_to(self, path: str) -> list[Path]:
        """The photos that Label Studio could have stored or exported as ``path``."""
        for (*_, name), suffix in map(_split, _spellings(path)):
            while prefix := _STUDIO_PREFIX.match(name):  # An exported upload has two.
                for own in (name, name := name[prefix.end() :]):
                    if found := self._by_stored_name.get((own,), suffix):
                        return found
        return []


class _Table:
    """Photos by a key. Among several with one key, those with the right suffix are preferred."""

    def __init__(self) -> None:
        self._photos: dict[tuple[_Parts, str | None], list[Path]] = defaultdict(list)

    def add(self, keys: Iterable[_Parts], suffix: str, photo: Path) -> None:
        for key in keys:
            self._photos[key, suffix].append(photo)
            self._photos[key, None].append(photo)

    def get(self, key: _Parts, suffix: str) -> list[Path]:
        return self._photos.get((key, suffix)) or self._photos.get((key, None), [])


def _split(path: str) -> tuple[_Parts, str]:
    """A path's folders and stem, and apart from them its suffix. Either slash is a separator."""
    *folders, name = re.split(r'[/\\]', unicodedata.normalize('NFC', path))
    suffix = PurePosixPath(name).suffix
    suffix = suffix if suffix.lower() in (*IMAGE_SUFFIXES, '.txt') else ''
    kept = (folder for folder in folders if not _IGNORED_FOLDER.fullmatch(folder))
    return (*kept, name.removesuffix(suffix)), suffix


def _endings(parts: _Parts) -> list[_Parts]:
    """Every ending of a path, the longest first."""
    return [parts[start:] for start in range(len(parts))]


def _spellings(path: str) -> Iterable[str]:
    """A path as it is written, then without stray spaces, then decoded as part of a URL."""
    return dict.fromkeys([path, path.strip(), unquote(path, errors='surrogateescape')])


def _stored_names(name: str) -> set[str]:
    """A name, and what an upload makes of it: spaces become ``_``, and punctuation is dropped.

    Accents are dropped too if they were sent apart from their letters, as macOS may send them.
    """
    forms = (name, unicodedata.normalize('NFD', name))
    stored = (re.sub(r'[^-\w.]', '', form.lstrip().replace(' ', '_')) for form in forms)
    return {name, *(unicodedata.normalize('NFC', form) for form in stored)}
