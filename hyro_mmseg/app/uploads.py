"""How photos get into a workspace: a folder, an upload, an example, or a corrected.zip."""

import io
import json
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np

from hyro_mmseg.app.editor import Editor
from hyro_mmseg.app.limits import MAX_PHOTO_BYTES, MAX_UPLOAD_BYTES
from hyro_mmseg.app.questions import Settings
from hyro_mmseg.app.workspace import check_pixels, photo_id
from hyro_mmseg.errors import InputError, first_few, reason
from hyro_mmseg.inference.nodata import with_alpha
from hyro_mmseg.io.copies import clean_copy, copy_suffix
from hyro_mmseg.io.datasets.corrections import find_output_folder, is_download
from hyro_mmseg.io.folders import list_photos
from hyro_mmseg.io.formats.objects import OBJECTS_SUFFIX, with_stored_objects
from hyro_mmseg.io.output.entries import Entry
from hyro_mmseg.io.photos import Picture, open_picture, read_photo
from hyro_mmseg.io.rasters.detection import is_raster
from hyro_mmseg.io.suffixes import PHOTO_SUFFIXES
from hyro_mmseg.results.prediction import LABELS_SUFFIX, Prediction
from hyro_mmseg.vocabulary import IGNORE_INDEX, Vocabulary

# Photos that scikit-image ships, with words that both shipped models find in them.
EXAMPLES = {
    'astronaut.png': 'face, hair, clothes, flag',
    'chelsea.png': 'eye, nose, cat',
    'motorcycle_left.png': 'motorcycle, floor, shelf',
    'coffee.png': 'coffee, spoon, table',
}
_EXAMPLE_PREFIX = 'example-'
_LONGEST_STEM = 50  # A character may take 4 of a file name's 255 bytes.

CheckRoom = Callable[[int, int], None]
"""Refuses so many bytes and photos, if there is no room for them."""


def add_path(editor: Editor, path: Path) -> str:
    """Add a folder's photos where they lie, or a corrected.zip. Returns what was left out."""
    if not path.is_dir():
        with path.open('rb') as file:
            return _add_archive(editor, path.name, file, lambda *_: None)[1]
    if is_unpacked_set(path):
        with editor.workspace.scratch() as scratch:
            return add_path(
                editor, Path(shutil.make_archive(str(scratch / 'corrected'), 'zip', path))
            )
    listing = list_photos(path)
    maps = {photo for photo in listing.photos if is_raster(photo)}
    photos = [one for one in listing.photos if one not in maps]
    out = editor.folder.path.resolve()
    if path.resolve() in out.parents:  # What was uploaded to it is none of these photos.
        photos = [one for one in photos if out not in one.resolve().parents]
    editor.folder.add({one: one.relative_to(path) for one in photos})
    note = f'Maps are for `hyro predict`: {first_few(sorted(maps))}.' if maps else ''
    return f'{listing.note} {note}'.strip()


def add_file(editor: Editor, name: str, file: IO[bytes], check_room: CheckRoom) -> tuple[str, str]:
    """Add an uploaded photo or corrected.zip. Returns a photo's id, and what was left out.

    It takes the place of the examples that were only looked at.
    """
    if is_archive(name):
        entry, note = _add_archive(editor, name, file, check_room)
    else:
        file.seek(0)
        name, content = _cleaned(name, file.read(MAX_PHOTO_BYTES + 1))
        check_room(len(content), 1)
        entry, note = _store(editor, editor.workspace.entries(), name, content), ''
    _remove_examples(editor, but=entry)
    return photo_id(entry), note


def add_example(editor: Editor, name: str, settings: Settings) -> str:
    """Add an example in the place of the last, and ask for its own words. Returns its id."""
    cleaned = _cleaned(_EXAMPLE_PREFIX + name, example_path(name).read_bytes())
    editor.change_settings(replace(settings, words=EXAMPLES[name], background=True), None)
    entry = editor.folder.entry(editor.folder.upload(*cleaned))
    _remove_examples(editor, but=entry)
    return photo_id(entry)


def example_path(name: str) -> Path:
    if name not in EXAMPLES:
        raise InputError(f'There is no example called {name}.')
    return Path(str(files('skimage') / 'data' / name))


def is_archive(name: str) -> bool:
    return name.lower().endswith('.zip')


def is_unpacked_set(folder: Path) -> bool:
    """Whether a folder holds the files of a corrected.zip, which some browsers unpack."""
    return is_download(folder) and not find_output_folder(folder)


def is_example(entry: Entry) -> bool:
    return entry.name in {_EXAMPLE_PREFIX + name for name in EXAMPLES}


def read_upload(content: bytes, name: str) -> Picture:
    """Read a photo that was sent to the server, unless it is too large."""
    if len(content) > MAX_PHOTO_BYTES:
        raise InputError(f'{name} has more than {MAX_PHOTO_BYTES // 2**20} MB. Shrink it.')
    (file := io.BytesIO(content)).name = name  # for messages
    check_pixels(file, name)
    file.seek(0)
    return read_photo(file)


def plain_stem(name: str) -> str:
    """A stem that every file system takes, and that cannot be taken for a label map's."""
    stem = PurePosixPath(name.replace('\\', '/')).stem[:_LONGEST_STEM].strip()
    return re.sub(r'[^\w ()-]|_(?=(?i:mask)$)', '-', stem) or 'photo'


def _cleaned(name: str, content: bytes) -> tuple[str, bytes]:
    """An upload's name and bytes as they are stored: with nothing but its visible pixels."""
    read_upload(content, name)
    return plain_stem(name) + copy_suffix(content), clean_copy(content)


def _store(editor: Editor, known: list[Entry], name: str, content: bytes) -> Entry:
    """Store a cleaned upload, unless it is the copy of a photo that the folder has already."""
    stem = plain_stem(name)
    for entry in (entry for entry in known if plain_stem(entry.name) == stem):
        with suppress(InputError):
            if clean_copy(editor.workspace.photo(entry)) == content:
                return entry
    return editor.folder.entry(editor.folder.upload(name, content))


def _remove_examples(editor: Editor, but: Entry) -> None:
    with editor.workspace.lock:
        for entry in editor.workspace.entries():
            is_spare = is_example(entry) and editor.is_uploaded(entry) and not entry.checked
            if is_spare and entry.stem != but.stem:
                editor.folder.remove(entry.stem)


def _add_archive(
    editor: Editor, name: str, file: IO[bytes], check_room: CheckRoom
) -> tuple[Entry, str]:
    """Add the photos of a corrected.zip as corrected. Those that are checked here stay so."""
    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size > MAX_UPLOAD_BYTES:
                raise InputError(f'{name} holds more than {MAX_UPLOAD_BYTES // 2**30} GB.')
            vocabulary, photos = _contents(archive, name)
            check_room(size, len(photos))
            editor.add_classes(vocabulary)
            known, entries, kept = editor.workspace.entries(), [], []
            for photo in photos:
                content = archive.read(photo)
                result = _read_labels(archive, photo, read_upload(content, photo), vocabulary)
                cleaned = _cleaned(photo, content)
                check_room(len(cleaned[1]), 1)
                entries.append(entry := _store(editor, known, *cleaned))
                kept += [] if editor.add_correction(entry.stem, result) else [photo]
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f'{name} cannot be read as a corrected.zip: {reason(error)}.') from error
    note = f'Already done here, so left as they are: {first_few(kept)}.' if kept else ''
    return entries[0], note


def _contents(archive: zipfile.ZipFile, name: str) -> tuple[Vocabulary, list[str]]:
    """The classes, and the photos that have a label map. They may lie in a folder."""
    members = {member for member in archive.namelist() if not member.startswith('__MACOSX/')}
    photos = [
        member
        for member in sorted(members)
        for stem, suffix in [os.path.splitext(member)]
        if suffix.lower() in PHOTO_SUFFIXES and stem + LABELS_SUFFIX in members
    ]
    lists = [member for member in members if PurePosixPath(member).name == 'classes.json']
    if not photos or len(lists) != 1:
        raise InputError(
            f'{name} is no corrected.zip from this page, which has photos, their label maps and '
            'one classes.json. To add plain photos, unpack them first.'
        )
    rows = json.loads(archive.read(lists[0]))
    return Vocabulary.from_names([row['name'] for row in rows]), photos


def _read_labels(
    archive: zipfile.ZipFile, photo: str, picture: Picture, vocabulary: Vocabulary
) -> Prediction:
    stem = os.path.splitext(photo)[0]
    with archive.open(stem + LABELS_SUFFIX) as member, open_picture(member, upright=False) as file:
        fits = (file.height, file.width) == picture.pixels.shape[:2] and len(file.getbands()) == 1
        labels = np.array(file, np.int64) if fits else None
    if labels is not None and len(vocabulary) <= 255:
        labels[labels == 255] = IGNORE_INDEX
    if labels is None or labels.max(initial=0, where=labels != IGNORE_INDEX) >= len(vocabulary):
        raise InputError(f'{stem}{LABELS_SUFFIX} is no label map of {photo}.')
    result = Prediction(labels, None, picture.pixels, vocabulary)
    if stem + OBJECTS_SUFFIX in archive.namelist():
        with tempfile.TemporaryDirectory() as folder:
            result = with_stored_objects(
                result, Path(archive.extract(stem + OBJECTS_SUFFIX, folder))
            )
    return with_alpha(result, picture.alpha)
