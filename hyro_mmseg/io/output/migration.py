"""Making the manifest of a folder that an earlier version wrote.

The first version kept no record, and the next kept ``.hyro/record.sqlite``. Either is read once,
into the manifest's lines. No overlay or export counts as up to date, so the next run makes each
again: copies may have held a photo's position, and YOLO's numbers have changed.
"""

import csv
import json
import os
import re
import shutil
import sqlite3
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hyro_mmseg.errors import InputError, reason
from hyro_mmseg.io.formats import FORMATS, writer_class
from hyro_mmseg.io.formats.writer import JPEG_SUFFIXES
from hyro_mmseg.io.output.manifest import CLASSES_FILE, MANIFEST, SCRATCH, UNKNOWN, Manifest, Record
from hyro_mmseg.results.prediction import LABELS_SUFFIX, OVERLAY_SUFFIX
from hyro_mmseg.utils.hashes import file_digest, hash_values
from hyro_mmseg.vocabulary import Vocabulary

_RECORD = Path(SCRATCH, 'record.sqlite')
_LONGEST_SAVE = 60  # Seconds from writing a label map to writing its overlay.
_UNEXPECTED = (OSError, ValueError, LookupError, TypeError, zipfile.BadZipFile)


def is_output_folder(folder: Path) -> bool:
    """Whether any version of hyro has written results to that folder."""
    return _has_record(folder) or (bool(_read_classes(folder)) and any(_stems(folder)))


def own_files(folder: Path) -> set[Path] | None:
    """The files that hyro wrote in a folder, or ``None`` if the folder does not tell.

    A saved photo that has changed is left out, since another photo has taken its place.
    """
    with suppress(InputError):
        if _has_record(folder):
            manifest = Manifest(folder)
            manifest.read() if manifest.path.exists() else manifest.take(_from_record(manifest, []))
            return {manifest.path} | {
                folder / name
                for line in (manifest.header, *manifest.records.values())
                for name in line.hashes
                if name not in line.files.get('photo', ()) or not manifest.is_edited(line, name)
            }
    return None


def migrate(manifest: Manifest) -> None:
    """Give a folder without a manifest one, if it holds results. The caller holds the lock."""
    folder, aside, uncertain = manifest.folder, manifest.scratch / 'replaced', list[str]()
    if manifest.path.exists() or not is_output_folder(folder):
        return
    manifest.take((_from_record if _has_record(folder) else _from_files)(manifest, uncertain))
    if not manifest.is_writable:
        return
    for name in (n for n in uncertain if (folder / n).exists() and not (aside / n).exists()):
        (aside / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(folder / name, aside / name)
        except OSError:
            shutil.copy2(folder / name, aside / name)
    manifest.rewrite()
    for path in manifest.scratch.glob('record.*'):  # It has the full paths of the photos.
        path.unlink()
    if uncertain:
        warnings.warn(
            f'{folder} has no record of which overlays and exports you edited. They follow the '
            f'label maps from now on, and {aside} keeps them as they were.',
            stacklevel=2,
        )


def unknown_request(vocabulary: Vocabulary) -> str:
    """What stands for the request of a result of which only the prompts are known."""
    prompts = [vocabulary.prompts_of(index) for index in range(len(vocabulary))]
    return f'{UNKNOWN} {hash_values(vocabulary.names, prompts)}'


def results_for(manifest: Manifest, new: Record) -> Iterator[Record]:
    """The results whose photo is not known yet, and whose overlay was drawn on this input."""
    number = 1
    while old := manifest.get(new.stem if number == 1 else f'{new.stem}-{number}'):
        if old.content == UNKNOWN and new.photo and _is_drawn_on(manifest, old, new):
            yield old
        number += 1


def _is_drawn_on(manifest: Manifest, old: Record, new: Record) -> bool:
    """Between its white outlines, an overlay gets lighter and darker where its photo does."""
    from hyro_mmseg.io.video.frames import open_frames

    paths = [manifest.folder / name for name in old.files.get('overlay', ())]
    try:
        photo, overlay = (
            next(open_frames(path if old.is_video else [path]).frames).pixels.astype(np.int16)
            for path in (manifest.locate(new.photo), *paths)
        )
    except (ValueError, RuntimeError):
        return old.stem == new.stem  # Only the name is left to go by.
    if (overlay := overlay[: len(photo), : photo.shape[1]]).shape != photo.shape:
        return False
    step, seen = np.diff(photo, axis=1), np.diff(overlay, axis=1)
    is_line = overlay.min(2, keepdims=True) > 235
    counts = (np.abs(step) > 16) & ~is_line[:, 1:] & ~is_line[:, :-1]
    return (np.sign(step) == np.sign(seen))[counts].sum() >= 0.75 * counts.sum()


def _from_record(manifest: Manifest, uncertain: list[str]) -> list[dict]:
    """The lines for ``record.sqlite``. It has the same hashes, so what was done stays done."""
    folder, path = manifest.folder, manifest.folder / _RECORD
    try:
        mode = 'rw' if manifest.is_writable else 'ro'  # After a kill, SQLite must roll back.
        with closing(sqlite3.connect(f'{path.absolute().as_uri()}?mode={mode}', uri=True)) as db:
            settings, results, files = (
                [[os.fsdecode(v) if isinstance(v, bytes) else v for v in row] for row in rows]
                for table in ('settings', 'results', 'files')
                for rows in [db.execute(f'SELECT * FROM {table} ORDER BY rowid')]
            )
    except sqlite3.Error as error:
        raise InputError(f'{path} is damaged: {reason(error)}. Delete it.') from error
    setting = {name: json.loads(value) for name, value in settings}
    rows = {(row := json.loads(result[-1]))['stem']: row for result in results}
    lines: dict[str, dict] = defaultdict(lambda: {'files': {}})
    for name, stem, part, digest, is_certain in files:
        if part == 'custom':  # of a raster that was labelled in windows
            part = {'.tif': 'geotiff', '.geojson': 'geojson'}.get(Path(name).suffix, 'overlay')
        lines[stem]['files'].setdefault(part, {})[name] = digest
        uncertain += [] if is_certain else [name]
    vocabulary, earlier = _read_classes(folder), setting.get('released classes')
    lists = {hash_values(vocabulary.names): list(vocabulary.names)} if vocabulary else {}
    for stem, row in rows.items():
        if row['classes'] not in lists and (names := _note(folder, stem, 'classes')):
            lists[hash_values(names)] = names
    for stem, row in rows.items():
        places = [row['relative'], row['path']] if row['path'] not in ('', UNKNOWN) else ['']
        photo = next((p for p in places if p and manifest.locate(p).exists()), places[0])
        given = row['wanted'] and row['wanted'] + (Path(row['path']).suffix or '.png')
        name = row['name'] or given
        if 'photo' in lines[stem]['files'] and not name.lower().endswith(JPEG_SUFFIXES):
            name = f'{stem}.png'  # Its copy is made again, without metadata.
        request = row['request'] if row['digest'] == rows.get(row['video'], row)['digest'] else ''
        lines[stem].update(
            {key: row[key] for key in ('stem', 'video', 'frames', 'bands')},
            **_confidences(row['confidences']),
            name=name,
            given='' if row['video'] or given == name else given,
            photo=photo and manifest.relative(manifest.locate(photo)),
            content=row['photo_digest'] if row['video'] else row['digest'],
            request=unknown_request(Vocabulary(*earlier))
            if request == UNKNOWN and earlier
            else request,
            classes=[*lists].index(row['classes']) if row['classes'] in lists else -1,
        )
    if not vocabulary and setting.get('classes') in lists:
        vocabulary = Vocabulary.from_names(lists[setting['classes']])
    header = _header(vocabulary, [*lists.values()], setting.get('formats') or [])
    return [{**header, 'files': lines['']['files']}, *(lines[stem] for stem in rows)]


def _from_files(manifest: Manifest, uncertain: list[str]) -> list[dict]:
    """The lines for a folder without a record.

    A label map was corrected if it has lost its notes, or is much newer than its overlay.
    """
    from hyro_mmseg.io.output.exports import MAPS

    folder, vocabulary = manifest.folder, _read_classes(manifest.folder)
    assert vocabulary

    def adopt(paths: dict[str, list[Path]]) -> dict[str, dict[str, str]]:
        files: dict[str, dict[str, str]] = {}
        for part, path in ((k, path) for k, own in paths.items() for path in own if path.is_file()):
            uncertain.append(name := path.relative_to(folder).as_posix())
            files.setdefault(part, {})[name] = file_digest(path)
        return files

    def is_later(path: Path, other: Path) -> bool:
        return other.is_file() and path.stat().st_mtime > other.stat().st_mtime + _LONGEST_SAVE

    listings = {k: [folder / name for name in writer_class(k).listing_names()] for k in FORMATS}
    writers = {
        name: writer_class(name)(folder, vocabulary)
        for name, paths in listings.items()
        if (_is_marked(paths[0]) if paths else (folder / writer_class(name).output).is_dir())
    }
    names = {os.path.splitext(n)[0]: n for w in writers.values() for n in _listed_names(w.path)}
    order, lists = {stem: n for n, stem in enumerate(names)}, [list(vocabulary.names)]
    lines: dict[str, dict] = {}
    for stem in sorted(_stems(folder), key=lambda stem: (order.get(stem, len(order)), stem)):
        path, overlay = folder / f'{stem}{LABELS_SUFFIX}', folder / f'{stem}{OVERLAY_SUFFIX}'
        noted, name, video = _note(folder, stem, 'classes'), names.get(stem, ''), ''
        if (frame := re.fullmatch(r'(.*)/\d{6,}', stem)) and not overlay.exists():
            video, overlay = frame[1], folder / f'{frame[1]}.overlay.mp4'
        if not noted and not overlay.exists():
            continue  # It is someone else's.
        lists += [noted] if noted and noted not in lists else []
        line = {'request': unknown_request(vocabulary), 'classes': lists.index(noted or lists[0])}
        if video and video not in lines:
            lines[video] = {**line, 'stem': video, 'content': UNKNOWN, 'frames': 0}
            lines[video]['files'] = adopt({'overlay': [overlay]})
        if video:
            lines[video]['frames'] += overlay.exists()
        elif (folder / name).is_file() and not is_later(folder / name, path):
            line |= {'photo': name, 'content': file_digest(folder / name)}
        else:
            line |= {'content': UNKNOWN}
        sources = [Path(f'photo{Path(name).suffix}'), Path('photo.png'), Path('photo.jpg')]
        paths = {
            k: [p for s in sources for p in w.photo_paths(stem, s)] for k, w in writers.items()
        }
        paths |= {part: [folder / f'{stem}{end}'] for part, end in MAPS.items()}
        paths |= {'photo': [folder / name]} if video else {'overlay': [overlay]}
        files = adopt({'labels': [path, folder / f'{stem}.objects.json'], **paths})
        line |= _confidences(_note(folder, stem, 'confidence') or {})
        line |= {'corrected': not noted or is_later(path, overlay)}
        lines[stem] = dict(line, stem=stem, name=name, video=video, files=files)
    files = adopt({'classes': [folder / CLASSES_FILE], **{k: listings[k] for k in writers}})
    return [{**_header(vocabulary, lists, list(writers)), 'files': files}, *lines.values()]


def _header(vocabulary: Vocabulary | None, lists: list[list[str]], formats: list[str]) -> dict:
    if not vocabulary:
        return {'class_lists': lists}
    number, made = lists.index(list(vocabulary.names)), dict.fromkeys(formats, UNKNOWN)
    fields = {**vars(vocabulary), 'colours': vocabulary.palette}
    return dict(class_lists=lists, classes=number, exported=number, vocabulary=fields, made=made)


def _confidences(means: dict[str, float]) -> dict:
    """The photo's own mean was not stored, so that of its classes stands for it."""
    return {'confidences': means, 'confidence': float(np.mean([*means.values()] or 1))}


def _has_record(folder: Path) -> bool:
    return (folder / MANIFEST).is_file() or (folder / _RECORD).is_file()


def _read_classes(folder: Path) -> Vocabulary | None:
    with suppress(*_UNEXPECTED):
        rows = json.loads((folder / CLASSES_FILE).read_bytes())
        return Vocabulary(
            tuple(row['name'] for row in rows),
            tuple(prompt for row in rows for prompt in row['prompts']),
            tuple(row['id'] for row in rows for _ in row['prompts']),
            tuple(tuple(bytes.fromhex(row['colour'][1:])) for row in rows),
        )
    return None


def _stems(folder: Path) -> Iterator[str]:
    """A subfolder with a class list is another output folder, and is left out."""
    for top, folders, names in os.walk(folder):
        folders[:] = [n for n in folders if n[0] != '.' and not Path(top, n, CLASSES_FILE).exists()]
        for name in (name for name in names if name.endswith(LABELS_SUFFIX) and name[0] != '.'):
            yield Path(top, name).relative_to(folder).as_posix().removesuffix(LABELS_SUFFIX)


def _note(folder: Path, stem: str, key: str) -> Any:
    path = folder / f'{stem}{LABELS_SUFFIX}'
    with suppress(*_UNEXPECTED, Image.DecompressionBombError), Image.open(path) as picture:
        return json.loads(picture.info[key])
    return None


def _is_marked(path: Path) -> bool:
    """Whether hyro wrote a listing. Its mark is near the start, or in an archive's last bytes."""
    with suppress(OSError), path.open('rb') as file:
        start = file.read(2**24)
        file.seek(max(0, path.stat().st_size - 10))
        return b'hyro-mmseg' in start + file.read() or b'photo,confidence,' in start[:20]
    return False


def _listed_names(path: Path) -> list[str]:
    """What an export calls the photos. A label map's name lacks its photo's suffix."""
    from hyro_mmseg.io.formats.reading import read_export

    names = []
    with suppress(*_UNEXPECTED):
        if path.suffix == '.zip':
            with zipfile.ZipFile(path) as archive:
                names = [name[7:] for name in archive.namelist() if name.startswith('images/')]
        elif path.suffix == '.csv':
            names = [row[0] for row in csv.reader(path.read_text('utf-8-sig').splitlines())][1:]
        elif path.suffix and (export := read_export(path)):
            names = [entry.photo for entry in export.entries]
    return [name for name in names if '..' not in Path(name).parts]
