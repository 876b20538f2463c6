"""What the page downloads: an export as a zip archive, or one class of a photo cut out."""

import secrets
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Annotated, Literal, NamedTuple
from weakref import WeakKeyDictionary

from PIL import Image
from pydantic import Field

from hyro_mmseg.app.editor import CHANGED, Editor
from hyro_mmseg.app.tools import Reminder
from hyro_mmseg.app.uploads import plain_stem
from hyro_mmseg.app.workspace import check_pixels
from hyro_mmseg.errors import InputError, first_few
from hyro_mmseg.io.copies import copy_suffix, write_clean_copy
from hyro_mmseg.io.formats import FORMATS, takes_backdrop
from hyro_mmseg.io.output.entries import Entry
from hyro_mmseg.io.output.manifest import MANIFEST, SCRATCH
from hyro_mmseg.io.output.run import save_predictions
from hyro_mmseg.io.photos import read_photo
from hyro_mmseg.results.cutouts import Backdrop
from hyro_mmseg.results.prediction import Prediction

LABELS = 'labels'
_TITLES = {
    LABELS: 'Photos and labels',
    'coco': 'COCO',
    'coco-panoptic': 'COCO panoptic',
    'cvat': 'CVAT',
    'label-studio': 'Label Studio',
    'yolo': 'YOLO',
    'yolo-boxes': 'YOLO boxes',
    'palette': 'Masks in colour',
    'cutout': 'Cut-outs',
    'cutout-cropped': 'Cropped cut-outs',
    'cutout-soft': 'Soft cut-outs',
    'blur': 'Blurred photos',
    'csv': 'CSV',
}
_NOT_OFFERED = ('geotiff', 'geojson', 'prores')  # The page shows no maps or videos here.
CHOICES = {name: _TITLES.get(name, name) for name in (LABELS, *FORMATS) if name not in _NOT_OFFERED}
"""The formats on offer, with their titles."""


@dataclass(frozen=True)
class Order:
    """What to download, and what the page showed when it was asked for.

    Attributes:
        edits: ``Editor.edits``, as far as the page knows.
        photo, version: The photo on the screen, and the version of its labels.
        cutout: A class to cut out of that photo, in the place of an export.
        on: What cut-outs are put on: a colour, or ``'picture'`` for the one that was uploaded.
    """

    edits: int
    photo: str
    version: str
    format: str = LABELS
    photos: Literal['checked', 'all', 'one'] = 'checked'
    cutout: str | None = None
    on: Annotated[str, Field(pattern='^(|picture|#[0-9a-fA-F]{6})$')] = ''


class _Ready(NamedTuple):
    ticket: str
    name: str
    file: IO[bytes]


class Downloads:
    """Each editor's last download, in a file without a name, until the browser collects it."""

    def __init__(self) -> None:
        self._ready: WeakKeyDictionary[Editor, _Ready] = WeakKeyDictionary()
        self._backdrops: WeakKeyDictionary[Editor, IO[bytes]] = WeakKeyDictionary()

    def keep_backdrop(self, editor: Editor, name: str, file: IO[bytes]) -> None:
        """Keep a picture to put an editor's cut-outs on, until the server stops."""
        file.seek(0)
        try:
            check_pixels(file, name)
        except InputError as error:
            raise InputError(f'{name} cannot be the backdrop. {error}') from error
        file.seek(0)
        shutil.copyfileobj(file, kept := tempfile.TemporaryFile())  # noqa: SIM115
        weakref.finalize(editor, kept.close)
        with editor.workspace.lock:
            if earlier := self._backdrops.get(editor):
                earlier.close()
            self._backdrops[editor] = kept

    def _backdrop(self, editor: Editor, order: Order) -> Backdrop | None:
        if order.cutout is None and not takes_backdrop(order.format):
            return None
        if order.on != 'picture':
            return order.on or None
        if (file := self._backdrops.get(editor)) is None:
            raise Reminder('Choose the picture to put the cut-outs on.')
        file.seek(0)
        return Image.fromarray(read_photo(file.read()).pixels)

    def prepare(self, editor: Editor, order: Order, title: str) -> dict[str, str]:
        """Give the file's name, the ticket that collects it, and a note on what it leaves out."""
        file, note = tempfile.TemporaryFile(), ''  # noqa: SIM115 (Collecting it closes it.)
        with editor.workspace.lock:
            shown = editor.workspace.entry(order.photo)
            if (order.edits, order.version) != (editor.edits, shown.version):
                raise Reminder(CHANGED)
            on = self._backdrop(editor, order)
            if order.cutout is not None:
                name = f'{plain_stem(shown.name)}-{plain_stem(f"{order.cutout}.png")}.png'
                editor.folder.read(shown.stem).cutout(order.cutout, on=on).save(file, 'PNG')
            else:
                entries, note = _chosen(editor, order, shown)
                name = _archive_name(order, plain_stem(shown.name), title)
                _write_archive(editor, entries, order.format, file, on)
        ready = self._ready[editor] = _Ready(secrets.token_hex(8), name, file)
        return {'name': name, 'ticket': ready.ticket, 'note': note}

    def collect(self, editor: Editor, ticket: str) -> tuple[str, Iterator[bytes]]:
        if (ready := self._ready.get(editor)) is None or ready.ticket != ticket:
            raise InputError('That download is gone. Ask for it again.')
        del self._ready[editor]
        return ready.name, _chunks(ready.file)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(2**20):
            yield chunk


def _chosen(editor: Editor, order: Order, shown: Entry) -> tuple[list[Entry], str]:
    workspace = editor.workspace
    entries = [shown] if order.photos == 'one' else workspace.entries()
    if order.photos == 'checked' and not (entries := [one for one in entries if one.checked]):
        raise Reminder('Correct or tick a photo first, or export all the photos.')
    if waiting := sum(map(workspace.needs_draft, entries)):
        raise Reminder(
            f'The model has yet to draft {waiting:,} of the photos. Wait, or export those done.'
        )
    usable = {
        one.stem for one in entries if one.labels and one.fits and editor.folder.photo(one.stem)
    }
    if not usable:
        raise Reminder('There are no labels to export yet.')
    lacking = [one.name for one in entries if one.stem not in usable]
    note = f'Left out, for want of labels or the photo: {first_few(lacking)}.' if lacking else ''
    return [one for one in entries if one.stem in usable], note


def _archive_name(order: Order, stem: str, title: str) -> str:
    if order.photos == 'checked':
        return (
            'corrected.zip' if order.format == LABELS else f'{title}-corrected-{order.format}.zip'
        )
    return f'{stem if order.photos == "one" else title}-{order.format}.zip'


def _write_archive(
    editor: Editor, entries: Sequence[Entry], kind: str, file: IO[bytes], on: Backdrop | None
) -> None:
    if kind not in CHOICES:
        raise InputError(f'{kind!r} is not a format. Choose from {", ".join(CHOICES)}.')
    with editor.workspace.scratch() as folder, zipfile.ZipFile(file, 'w') as archive:
        if kind == LABELS:
            save_predictions(_with_copies(editor, entries, folder), folder, 'coco', root=folder)
        else:
            editor.folder.export(kind, folder, [entry.stem for entry in entries], on)
        for path in sorted(folder.rglob('*')):
            name = path.relative_to(folder)
            if name.parts[0] not in (MANIFEST, SCRATCH):
                archive.write(path, name)


def _with_copies(editor: Editor, entries: Sequence[Entry], folder: Path) -> Iterator[Prediction]:
    """Copy each photo into a folder, and give its labels."""
    for entry in entries:
        photo = editor.workspace.photo(entry)
        copy = folder / f'{entry.stem}{copy_suffix(photo)}'
        copy.parent.mkdir(parents=True, exist_ok=True)
        write_clean_copy(photo, copy)
        yield replace(editor.folder.read(entry.stem), path=copy)
