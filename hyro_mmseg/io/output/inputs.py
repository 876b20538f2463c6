"""Giving each input its stem, and refusing a run that would destroy a file or spoil an edit."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from hyro_mmseg.errors import InputError, first_few
from hyro_mmseg.io.folders import list_photos
from hyro_mmseg.io.formats import writer_class
from hyro_mmseg.io.formats.objects import OBJECTS_SUFFIX
from hyro_mmseg.io.formats.writer import JPEG_SUFFIXES
from hyro_mmseg.io.output import migration
from hyro_mmseg.io.output.entries import LABELS, OVERLAY, PHOTO, Entry
from hyro_mmseg.io.output.exports import TRACKS_SUFFIX, VIDEO_OVERLAY_SUFFIX, Exports, frame_stem
from hyro_mmseg.io.output.manifest import AN_INPUT, UNKNOWN, Line, Manifest, Record, folded, refusal
from hyro_mmseg.results.prediction import LABELS_SUFFIX, OVERLAY_SUFFIX
from hyro_mmseg.utils.hashes import UNREADABLE, hash_values
from hyro_mmseg.vocabulary import Vocabulary


class Input(NamedTuple):
    """A photo, a raster, a video or a folder of frames.

    Attributes:
        path: Its file, or ``None`` for a photo from an array.
        name: Its name in the output folder, with any subfolders.
        content: A hash of an array's pixels. That of a file is found from the file.
    """

    path: Path | None
    name: Path
    is_video: bool = False
    content: str = ''


class Plan(NamedTuple):
    """The record that an input is to have, and that of its earlier content, which is to go."""

    record: Record
    replaces: Record | None = None


def identify(manifest: Manifest, given: Input) -> Record:
    """A record of an input, under the stem that it wants. This reads it, and needs no lock."""
    content, files = given.content, [given.path] if given.path else []
    if given.path and given.path.is_dir():
        with suppress(InputError):  # Reading its frames reports that there are none.
            files = list_photos(given.path).photos
            content = hash_values([(path.name, manifest.digest(path)) for path in files])
    elif given.path:
        content = manifest.digest(given.path).replace(UNREADABLE, '')
    manifest.inputs.update(map(os.path.realpath, files))
    return Record(
        given.name.with_suffix('').as_posix(),
        name=given.name.as_posix(),
        photo=manifest.relative(given.path) if given.path else '',
        content=content,
        frames=0 if given.is_video else None,
    )


def plan(
    manifest: Manifest, inputs: Sequence[Record], overwrite: bool, beside_corrections: bool
) -> list[Plan]:
    """Find each input's record by its content, and move the files of those that were renamed.

    Args:
        beside_corrections: A changed photo whose labels were corrected or ticked gets a new stem.
    """
    found, stems = _match(manifest, inputs), _Stems(manifest, overwrite)
    renamed = [index for index, record in found.items() if _is_renamed(record, inputs[index])]
    for index in renamed * 2:  # Two photos that swapped names need a second turn.
        found[index] = _move(manifest, found[index], stems.place(inputs[index], found[index]))
    plans = []
    for index, new in enumerate(inputs):
        old = found.get(index)
        if old and (old.content in (new.content, UNKNOWN) or not new.content):
            # The frames of a folder that has moved are found again as its overlay is drawn.
            has_moved = (
                old.is_video and old.photo != new.photo and manifest.locate(new.photo).is_dir()
            )
            made = {} if has_moved else old.made
            content = new.content or old.content
            plans.append(Plan(replace(old, photo=new.photo, content=content, made=made)))
        elif old and not (beside_corrections and Entry(manifest, old).checked):
            plans.append(Plan(replace(new, stem=old.stem, name=old.name, given=old.given), old))
        else:
            plans.append(Plan(stems.take(stems.place(new))))
    return plans


def _match(manifest: Manifest, inputs: Sequence[Record]) -> dict[int, Record]:
    """Pair inputs with records. Each rule gets the inputs that the ones before it have left."""
    found: dict[int, Record] = {}
    claimed: set[str] = set()

    def same_content(new: Record) -> list[Record]:
        return manifest.having('content', new.content)

    def moved(new: Record) -> list[Record]:
        gone = (o for o in unclaimed(same_content(new), new) if o.photo and not manifest.photo(o))
        return sorted(gone, key=lambda old: not Entry(manifest, old).checked)

    def unclaimed(records: Iterable[Record], new: Record) -> Iterator[Record]:
        for old in records:
            is_alike = not old.video and old.is_video == new.is_video
            if is_alike and old.stem not in claimed:
                yield old

    rules: list[Callable[[Record], Iterable[Record]]] = [
        lambda new: (o for o in manifest.having('photo', new.photo) if o.content == new.content),
        lambda new: (old for old in same_content(new) if (old.given or old.name) == new.name),
        lambda new: moved(new) if new.photo else (),
        lambda new: manifest.having('photo', new.photo),
        lambda new: migration.results_for(manifest, new),
    ]
    for rule in rules:
        for index, new in enumerate(inputs):
            if index not in found and (old := next(unclaimed(rule(new), new), None)):
                found[index] = old
                claimed.add(old.stem)
    # A photo that was copied and then deleted has two results, of which a correction is kept. The
    # draft of a photo that another has replaced is of no more use.
    for index, new in ((index, inputs[index]) for index in found if not inputs[index].is_video):
        for other in unclaimed([*moved(new), *manifest.having('photo', new.photo)], new):
            is_twin, own = other.content == new.content, found[index]
            if is_twin and Entry(manifest, other).checked and not Entry(manifest, own).checked:
                found[index], other = other, own
                claimed.add(found[index].stem)
            if manifest.get(other.stem) and not Entry(manifest, other).checked:
                manifest.drop(other)
    return found


def _is_renamed(old: Record, new: Record) -> bool:
    """A photo that is given by itself, and was once given with its folder, stays in that folder."""
    name = old.given or old.name
    if old.content == UNKNOWN or name == new.name:
        return not name
    is_deeper = new.name.count('/') > name.count('/')
    return old.content == new.content and (old.photo != new.photo or is_deeper)


class _Stems:
    """Chooses stems and names, so that no input takes the place of another's output."""

    def __init__(self, manifest: Manifest, overwrite: bool) -> None:
        self._manifest, self._overwrite = manifest, overwrite
        self._stems: set[str] = set()
        self._names: set[str] = set()

    def place(self, new: Record, own: Record | None = None) -> Record:
        """Give an input the stem that it wants, or else the first free one like ``STEM-2``."""
        suffix, folder = os.path.splitext(new.name)[1], self._manifest.folder
        suffix = suffix if suffix.lower() in JPEG_SUFFIXES else '.png'  # of a clean copy
        for number in count(1):
            stem = new.stem if number == 1 else f'{new.stem}-{number}'
            if own and (folded(stem) == folded(own.stem) or own.content == UNKNOWN):
                stem = own.stem
                break
            has_copy = number > 1 and os.path.lexists(folder / (stem + suffix))  # for the exports
            if self._is_free(stem) and not has_copy:
                break
        others = [record for record in self._manifest.having('name', new.name) if record != own]
        if others or new.name in self._names or (not new.photo and stem != new.stem):
            return replace(new, stem=stem, name=stem + suffix, given=new.name)
        return replace(new, stem=stem)

    def take(self, record: Record) -> Record:
        self._stems.add(folded(record.stem))
        self._names.add(record.name)
        return record

    def _is_free(self, stem: str) -> bool:
        manifest, first = self._manifest, frame_stem(stem, 0)
        maps = [stem + LABELS_SUFFIX, *([] if manifest.get(first) else [first + LABELS_SUFFIX])]
        has_map = any(os.path.lexists(manifest.folder / name) for name in maps)
        is_taken = folded(stem) in self._stems or manifest.get(stem)
        return not is_taken and (self._overwrite or not has_map)


def _move(manifest: Manifest, old: Record, place: Record) -> Record:
    """Give a result another stem and name. Its exports are removed, and made again at the end."""
    if (old.stem, old.name) == (place.stem, place.name):
        return old
    for frame in manifest.having('video', old.stem):
        stem, name = (place.stem + text[len(old.stem) :] for text in (frame.stem, frame.name))
        _move(manifest, frame, replace(frame, stem=stem, name=name, video=place.stem))
    ends = (LABELS_SUFFIX, OBJECTS_SUFFIX)  # Another program may have added the second.
    files = {
        **old.files,
        LABELS: {old.stem + end: UNKNOWN for end in ends} | old.files.get(LABELS, {}),
    }
    with manifest.drafting() as drafts:
        for part, name, digest in ((p, *pair) for p in files for pair in files[p].items()):
            source, new = manifest.folder / name, place.stem + name[len(old.stem) :]
            if (
                name.startswith(f'{old.stem}.')
                and source.is_file()
                and not (part == PHOTO and old.photo)
            ):
                if new != name and os.path.lexists(manifest.folder / new):
                    raise refusal(manifest.folder / new)
                with drafts[part].writing(manifest.folder / new) as draft:
                    shutil.copyfile(source, draft)
                drafts[part].hashes[new] = digest
        carried, names = (
            list(drafts),
            {k: getattr(place, k) for k in ('stem', 'name', 'given', 'video')},
        )
        made = {part: old.made[part] for part in carried if part in old.made}
        record = replace(old, files=files, made=made, **names)
        manifest.commit(record, drafts.drop(files), carried, was=old.stem)
    return manifest.get(place.stem) or record


class Check:
    """Raises ``InputError`` if a run with those classes would have to destroy or spoil a file."""

    def __init__(
        self, exports: Exports, vocabulary: Vocabulary, overwrite: bool, backdrop: str | None
    ) -> None:
        self._exports, self._manifest, self._folder = exports, exports.manifest, exports.folder
        self._names, self._overwrite = vocabulary.names, overwrite
        # A writer refuses classes that its format cannot hold, and says if it lacks a library.
        self._writers = {
            name: writer_class(name)(self._folder, vocabulary)
            for name in dict.fromkeys([*exports.asked, *exports.formats()])
        }
        for writer in self._writers.values():
            writer.backdrop = backdrop

    def folder(self, plans: Sequence[Plan], has_work: bool) -> None:
        """Check the files for the whole folder, and what the run does to the other results."""
        exports, manifest, header = self._exports, self._manifest, self._manifest.header
        misfit = 'lists other classes' * (manifest.names(header.classes) != self._names)
        misfit = misfit or "would not list this run's results" * has_work
        listings = [path for name in exports.asked for path in self._writers[name].listing_names()]
        self._check(header, listings, misfit)
        stems = {one.record.stem for one in plans}
        behind = exports.left_behind(self._names)
        left = [entry for entry in behind if (entry.record.video or entry.stem) not in stems]
        if left and not self._overwrite:
            raise dropping_error(self._folder, left)
        for record in manifest.records.values():
            new = [name for name in exports.asked if name not in record.made]
            is_input = (record.video or record.stem) in stems
            if new and not is_input and Entry(manifest, record).labels:
                for name in self._paths(record, set(new) & set(exports.parts(record))):
                    if name not in record.hashes and os.path.lexists(path := self._folder / name):
                        raise InputError(f'{path} exists, and was not written by hyro. Move it.')

    def input(self, one: Plan) -> None:
        """Check the files of one input, and those of a video's frames."""
        record, manifest = one.record, self._manifest
        old = one.replaces or record
        misfit = 'its input has changed' if one.replaces else ''
        if not record.is_video:
            return self._result(record, old, misfit)
        names = [record.stem + end for end in (VIDEO_OVERLAY_SUFFIX, TRACKS_SUFFIX)]
        clips = filter(None, (writer.clip_path(record.stem) for writer in self._writers.values()))
        self._check(old, [*names, *(p.relative_to(self._folder).as_posix() for p in clips)], misfit)
        # Any file whose name starts with a number may be in the way of that frame.
        first = Record(frame_stem(record.stem, 0), name=f'{record.stem}/0.jpg', video=record.stem)
        places = {(self._folder / name).parent for name in self._paths(first)}
        places |= {writer.path / record.stem for writer in self._writers.values()}
        found = (path.name for place in places for path in place.glob('[0-9]*'))
        for number in sorted({int(m[1]) for name in found if (m := re.match(r'(\d{6,})\.', name))}):
            stem, photo = frame_stem(record.stem, number), record.photo
            frame = replace(first, stem=stem, name=f'{stem}.jpg')
            if manifest.locate(photo).is_dir():  # Its frames are files, which need no copy.
                frame = replace(frame, photo=photo)
            if (earlier := manifest.get(stem) or frame).video != record.stem:
                raise InputError(
                    f'{self._folder / stem} already holds the labels of {earlier.name}. '
                    'Rename the video, or use another folder.'
                )
            self._result(frame, earlier, misfit)

    def _result(self, record: Record, old: Record, misfit: str) -> None:
        if old.files and self._manifest.names(old.classes) != self._names:
            misfit = misfit or 'shows other classes'
        now = Entry(self._manifest, old)
        if misfit and now.labels and now.checked and old.files and not self._overwrite:
            how = 'edited' if now.corrected else 'ticked'
            raise refusal(now.labels, f'has been {how}, and {misfit}')
        paths = [name for name in self._paths(record) if name not in now.edited or not old.files]
        self._check(old, [*paths, *(old.hashes if misfit else ())], misfit)

    def _paths(self, record: Record, parts: Iterable[str] | None = None) -> Iterator[str]:
        """The files that saving a result may write."""
        photo = self._manifest.source(record)
        for part in [LABELS, *self._exports.parts(record)] if parts is None else parts:
            if part in (LABELS, OVERLAY):
                ends = (LABELS_SUFFIX, OBJECTS_SUFFIX) if part == LABELS else (OVERLAY_SUFFIX,)
                yield from (record.stem + end for end in ends)
            elif part == PHOTO:
                yield record.name
            elif part in self._writers:
                paths = self._writers[part].photo_paths(record.stem, photo)
                yield from (path.relative_to(self._folder).as_posix() for path in paths)

    def _check(self, line: Line, names: Iterable[str], misfit: str) -> None:
        """An edited file is in the way only if there is a ``misfit``. Otherwise it will be kept."""
        hashes = line.hashes
        for name in names:
            if not os.path.lexists(path := self._folder / name):
                continue
            if self._manifest.is_input(path):
                raise refusal(path, AN_INPUT)
            if not self._overwrite and name not in hashes:
                raise refusal(path)
            if not self._overwrite and misfit and self._manifest.is_edited(line, name):
                raise refusal(path, f'has been edited, and {misfit}')


def dropping_error(folder: Path, entries: Iterable[Entry]) -> InputError:
    return InputError(
        f'The exports in {folder} list {first_few(entry.name for entry in entries)} with other '
        'classes. Label those again too, use another folder, or drop them with --overwrite.'
    )
