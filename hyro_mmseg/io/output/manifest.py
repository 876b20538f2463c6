"""The manifest of an output folder, and the one way in which its files change.

The manifest has a JSON object on each line, and the last line for a stem counts. So a save adds
one line, however many photos there are. New files are written as drafts first. Their line is added
once all of them are on the disk, and then they are moved into place. If the process dies at that
moment, the next one to open the folder moves the rest.
"""

import json
import os
import shutil
import threading
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hyro_mmseg.errors import InputError, reason
from hyro_mmseg.utils import atomic
from hyro_mmseg.utils.hashes import FileHashes, file_digest, hash_values
from hyro_mmseg.vocabulary import Vocabulary

MANIFEST, SCRATCH, CLASSES_FILE = 'hyro-manifest.jsonl', '.hyro', 'classes.json'
FOREIGN, AN_INPUT = 'exists, and was not written by hyro', 'is one of the inputs'
UNKNOWN = 'unknown'  # in place of a hash that an older folder does not tell
_FORMAT = 1
_INDEXED = ('name', 'photo', 'content', 'video')
_MAP_SIDE_FILES = ('.ovr', '.aux.xml', '.msk')  # A GIS would go on showing the old map from them.


@dataclass(frozen=True)
class Line:
    """Files that hyro wrote, by part: ``labels``, ``overlay``, ``photo`` or a format's name.

    Attributes:
        files: The SHA-256 of each file of each part, as it was written.
        made: What each part was made from, by which a later run knows that it is up to date.
    """

    stem: str = ''
    files: dict[str, dict[str, str]] = field(default_factory=dict)
    made: dict[str, str] = field(default_factory=dict)

    @property
    def hashes(self) -> dict[str, str]:
        return {name: digest for part in self.files.values() for name, digest in part.items()}


@dataclass(frozen=True)
class Header(Line):
    """The line for the folder as a whole. docs/output.md explains its fields."""

    class_lists: list[list[str]] = field(default_factory=list)
    classes: int = -1
    exported: int = -1
    vocabulary: dict[str, Any] = field(default_factory=dict)
    look: str = ''
    request: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Record(Line):
    """The line for a photo, a raster, a video or a frame. docs/output.md explains its fields."""

    name: str = ''
    given: str = ''
    photo: str = ''
    content: str = ''
    side_files: str = ''
    uploaded: bool = False
    bands: list[int] = field(default_factory=list)
    video: str = ''
    frames: int | None = None
    fps: float = 0
    request: str = ''
    classes: int = -1
    confidence: float = 1.0
    confidences: dict[str, float] = field(default_factory=dict)
    corrected: bool = False
    ticked: str = ''
    removed: bool = False

    @property
    def is_video(self) -> bool:
        return self.frames is not None


class Part:
    """The drafts of one part, by the paths that they are to take. A writer is given one.

    ``hashes`` has what to record for a draft that is a copy of a file which may have been edited.
    """

    def __init__(self, scratch: Path, folder: Path) -> None:
        self._scratch, self._folder = scratch, folder
        self.drafts: dict[str, Path] = {}
        self.hashes: dict[str, str] = {}

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        name = path.relative_to(self._folder).as_posix()
        with atomic.reporting_write_errors(path):
            yield (draft := _draft_path(self._scratch, name))
            atomic.flush(draft)
        self.drafts[name] = draft

    def write_text(self, path: Path, text: str) -> None:
        with self.writing(path) as draft:
            draft.write_text(text, 'utf-8', newline='')


class Drafts(dict[str, Part]):
    """New files by part. A part that is looked up replaces all the earlier files of that part."""

    def __init__(self, scratch: Path, folder: Path) -> None:
        self.scratch, self._folder = scratch, folder

    def __missing__(self, name: str) -> Part:
        return self.setdefault(name, Part(self.scratch, self._folder))

    def drop(self, parts: Iterable[str]) -> 'Drafts':
        """Have the earlier files of those parts removed, unless they have new drafts."""
        for name in list(parts):
            self.__missing__(name)
        return self


class Manifest:
    """A folder's manifest in memory. It is up to date only within :meth:`locked`.

    Attributes:
        vocabulary: The folder's classes, or ``None`` if it has none yet.
        digest: Gives any file's hash.
        inputs: The real paths of this run's inputs, which are never replaced or removed.
        kept: The edited files that were left in place of new ones.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.path, self.scratch = folder, folder / MANIFEST, folder / SCRATCH
        self.is_writable = os.access(folder, os.W_OK)
        self.inputs: set[str] = set()
        self.kept: dict[Path, None] = {}
        self._real_folder = os.path.realpath(folder)
        self._threads, self._depth = threading.RLock(), 0
        self._processes = FileLock(self.scratch.absolute() / 'lock', thread_local=False)
        self.digest = FileHashes(self.scratch / 'hashes.json')
        self._reset()

    def _reset(self) -> None:
        self.header = Header()
        self.vocabulary: Any = None
        self.records: dict[str, Record] = {}
        self._index: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        self._first, self._offset = b'', 0
        self._last: Line = self.header
        self._moves: dict | None = None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other threads and processes out, and catch up with them. Blocks may be nested."""
        lock = self._processes.acquire if self.is_writable else lambda **_: nullcontext()
        with self._threads, lock(poll_interval=0.005):
            self._depth += 1
            try:
                if self._depth == 1:
                    self.read()
                    self._move_drafts()
                yield
            finally:
                self._depth -= 1

    def read(self) -> None:
        """Take in the lines that were added since the last call."""
        with suppress(FileNotFoundError), self.path.open('rb') as file:
            if (first := file.readline()) != self._first:  # It was written anew.
                self._reset()
            file.seek(self._offset or len(first))
            text = file.read()
            text = text[: text.rfind(b'\n') + 1]  # A full disk can leave half a line.
            try:
                if json.loads(first)['hyro_manifest'] != _FORMAT:
                    raise ValueError('a later version of hyro wrote it')
                self.take(json.loads(line) for line in text.splitlines() if line.strip())
            except (ValueError, TypeError, KeyError, AttributeError) as error:
                raise InputError(
                    f'{self.path} cannot be read: {reason(error)}. Restore it, or move it away to '
                    'have it made again from the label maps.'
                ) from error
            self._first, self._offset = first, (self._offset or len(first)) + len(text)

    def take(self, lines: Iterable[dict]) -> None:
        """Apply lines to the manifest in memory."""
        for fields in lines:
            self._moves, was = fields.pop('moves', None), fields.pop('was', None)
            line = self._last = (Record if fields.get('stem') else Header)(**fields)
            moved = [self._moves['from'], *self._moves['replacing']] if self._moves else []
            for name in (line.stem, fields.get('name', ''), *line.hashes, *moved):
                if _leaves_folder(name):
                    raise ValueError(f'{name} lies outside the folder')
            if isinstance(line, Header):
                self.header = line
                self.vocabulary = Vocabulary(**line.vocabulary) if line.vocabulary else None
                continue
            key = folded(line.stem)
            old_key = folded(was) if was else key
            for name in _INDEXED if old_key in self.records else ():
                self._index[name, getattr(self.records[old_key], name)].pop(old_key, None)
            if line.removed or old_key != key:
                self.records.pop(old_key, None)
            if not line.removed:
                self.records[key] = line
                for name in _INDEXED:
                    self._index[name, getattr(line, name)][key] = None

    def get(self, stem: str) -> Record | None:
        return self.records.get(folded(stem))

    def having(self, name: str, value: str) -> list[Record]:
        """The records with that ``name``, ``photo``, ``content`` or ``video``."""
        return [self.records[key] for key in self._index.get((name, value), ())] if value else []

    def names(self, classes: int) -> tuple[str, ...]:
        """The class names of the list with that number."""
        lists = self.header.class_lists
        return tuple(lists[classes]) if 0 <= classes < len(lists) else ()

    def fits(self, record: Record) -> bool:
        """Whether a record's label map is numbered as ``classes.json`` says."""
        return self.names(record.classes) == self.names(self.header.classes)

    def put(self, *lines: Line, **extra: Any) -> None:
        """Add lines, and wait until they are on the disk."""
        if not self.path.exists():
            self.rewrite()
        text = ''.join(_as_json(line, extra) for line in lines)
        with atomic.reporting_write_errors(self.path), self.path.open('rb+') as file:
            file.truncate(self._offset)
            file.seek(self._offset)
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        self.read()

    def rewrite(self) -> None:
        """Write the manifest anew, with one line for each stem."""
        first = json.dumps({'hyro_manifest': _FORMAT, 'id': os.urandom(8).hex()})
        lines = (_as_json(line, {}) for line in (self.header, *self.records.values()))
        with self.drafting() as drafts:
            drafts[''].write_text(self.path, ''.join([first, '\n', *lines]))
            with atomic.reporting_write_errors(self.path):
                atomic.move(drafts[''].drafts[MANIFEST], self.path)
        self.read()

    @contextmanager
    def drafting(self, dropping: Iterable[str] = ()) -> Iterator[Drafts]:
        """Give drafts to fill, which needs no lock, and to :meth:`commit`."""
        scratch = self.scratch / f'drafts-{os.urandom(8).hex()}'
        with self.locked(), atomic.reporting_write_errors(self.scratch):
            scratch.mkdir(parents=True)  # On Windows, mkdtemp would make the files private.
            (in_use := FileLock(scratch / 'lock', thread_local=False)).acquire()
        try:
            yield Drafts(scratch, self.folder).drop(dropping)
        finally:
            in_use.release()
            with self.locked():
                self.read()
                self._move_drafts()  # Ctrl-C may have come just after their line was added.
                shutil.rmtree(scratch, ignore_errors=True)

    def commit(
        self, line: Line, drafts: Drafts, force: Collection[str] = (), was: str | None = None
    ) -> None:
        """Put a line and its drafts in place together. Files that were edited stay as they are.

        Args:
            force: The parts that also replace files which are edited, or not hyro's.
            was: The stem that the line had before, if that was another.
        """
        owned, replacing = line.hashes, {}
        files = {part: own for part, own in line.files.items() if part not in drafts}
        drafted = {name for part in drafts.values() for name in part.drafts}
        for part, new in drafts.items():
            for name in [*new.drafts, *(line.files.get(part, {}).keys() - drafted)]:
                now = self.digest(path := self.folder / name)
                wanted = file_digest(new.drafts[name]) if name in drafted else ''
                is_free = now in (wanted, owned.get(name)) or not os.path.lexists(path)
                is_free = is_free or (part in force and not path.is_dir())
                if now != wanted and self.is_input(path):
                    if wanted:
                        raise refusal(path, AN_INPUT)
                    wanted = owned[name]
                elif not is_free:
                    if name not in owned:
                        raise refusal(path)
                    self.kept[path], wanted = None, owned[name]
                elif now != wanted:
                    atomic.check_writable(path)
                    replacing[name] = now
                if wanted:
                    files.setdefault(part, {})[name] = new.hashes.get(name, wanted)
        moves = {'from': drafts.scratch.name, 'replacing': replacing} if replacing else None
        line = replace(line, files=files)
        old = self.get(line.stem) if line.stem else self.header
        if moves or was or not old or _as_json(line, {}) != _as_json(old, {}):
            self.put(line, moves=moves, was=was)
        self._move_drafts()

    def drop(self, record: Record, force: Collection[str] = ()) -> None:
        """Remove a record with its files and its frames. ``force`` is as for :meth:`commit`."""
        for frame in self.having('video', record.stem):
            self.drop(frame, force and [*force, *frame.files])
        with self.drafting(dropping=record.files) as drafts:
            self.commit(replace(record, removed=True), drafts, force)

    def remove_abandoned_drafts(self) -> None:
        """Delete what killed runs were writing."""
        for scratch in self.scratch.glob('drafts-*'):
            with suppress(Timeout, OSError):
                FileLock(scratch / 'lock').acquire(timeout=0).lock.release()
                shutil.rmtree(scratch)

    def is_edited(self, line: Line, name: str) -> bool:
        """Whether a file exists, and is not as hyro wrote it for that line."""
        return self.digest(f'{self.folder}/{name}') not in ('', line.hashes.get(name))

    def source(self, record: Record) -> Path | None:
        """Where a record's photo was last seen."""
        return self.locate(record.photo) if record.photo else None

    def photo(self, record: Record) -> Path | None:
        """The file of a record's photo, unless it has moved or changed."""
        if not record.photo:  # A frame or an array may have been saved for the exports.
            return saved if record.name and (saved := self.folder / record.name).is_file() else None
        path = self.locate(record.photo)
        is_there = self.digest(path) == record.content or (record.is_video and path.is_dir())
        return path if is_there and record.content else None

    def is_input(self, path: Path) -> bool:
        return os.path.lexists(path) and os.path.realpath(path) in self.inputs

    def relative(self, path: Path | str) -> str:
        """The way to a file from the folder. A file on another drive has only its full path."""
        real = os.path.realpath(path)
        with suppress(ValueError):
            real = os.path.relpath(real, self._real_folder)
        return real.replace(os.sep, '/')

    def locate(self, relative: str) -> Path:
        """Undo :meth:`relative`."""
        return Path(os.path.normpath(os.path.join(self._real_folder, relative)))

    def _move_drafts(self) -> None:
        """Put the last line's files in place, unless that is done or they were edited since."""
        if not (self._moves and self.is_writable):
            return
        scratch, hashes = self.scratch / self._moves['from'], self._last.hashes
        for name, before in self._moves['replacing'].items() if scratch.is_dir() else ():
            path, draft = self.folder / name, _draft_path(scratch, name)
            if (name not in hashes or draft.exists()) and self.digest(path) in ('', before):
                with atomic.reporting_write_errors(path):
                    for end in _MAP_SIDE_FILES if path.suffix == '.tif' else ():
                        Path(f'{path}{end}').unlink(missing_ok=True)
                    atomic.move(draft, path) if name in hashes else path.unlink(missing_ok=True)
        self._moves = None
        shutil.rmtree(scratch, ignore_errors=True)


def refusal(path: Path, problem: str = FOREIGN) -> InputError:
    remedy = 'Move it, use another folder, or replace it with --overwrite'
    return InputError(
        f'{path} {problem}. {"Use another folder" if problem == AN_INPUT else remedy}.'
    )


def folded(stem: str) -> str:
    """On many file systems, names that differ only in case or in how accents are coded clash."""
    return unicodedata.normalize('NFC', stem).casefold()


def _leaves_folder(name: str) -> bool:
    return (
        os.path.isabs(name)
        or os.path.splitdrive(name)[0] != ''
        or '..' in name.replace(os.sep, '/').split('/')
    )


def _draft_path(scratch: Path, name: str) -> Path:
    return scratch / f'{hash_values(name)[:16]}{os.path.splitext(name)[1]}'


def _as_json(line: Line, extra: dict) -> str:
    """Fields that have their default are left out."""
    usual = vars(type(line)())
    fields = {k: v for k, v in {**vars(line), **extra}.items() if v != usual.get(k)}
    return json.dumps(fields) + '\n'
