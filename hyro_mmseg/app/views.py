"""A workspace and its photos as the JSON that the page shows."""

import hashlib
from dataclasses import asdict
from typing import Any

from hyro_mmseg.app.downloads import CHOICES
from hyro_mmseg.app.editor import Editor
from hyro_mmseg.app.limits import MAX_PHOTO_BYTES, MAX_UPLOAD_BYTES
from hyro_mmseg.app.models import Models
from hyro_mmseg.app.pictures import overlay_url
from hyro_mmseg.app.questions import Question
from hyro_mmseg.app.uploads import EXAMPLES, is_example
from hyro_mmseg.app.workspace import Workspace, first_settings, photo_id
from hyro_mmseg.errors import InputError, first_few
from hyro_mmseg.inference.words.explanation import readings
from hyro_mmseg.io.output.entries import Entry
from hyro_mmseg.io.photos import upright_size
from hyro_mmseg.results.prediction import Prediction

Json = dict[str, Any]


def empty_state(models: Models) -> Json:
    """What a visitor sees who has no folder yet."""
    return {
        'revision': 'empty',
        'photos': [],
        'settings': asdict(first_settings(models)),
        'examples': {} if models.base.own_classes else EXAMPLES,
        'formats': CHOICES,
        'max_photo_bytes': MAX_PHOTO_BYTES,
        'max_archive_bytes': MAX_UPLOAD_BYTES,
    }


def folder_state(editor: Editor, known: str) -> Json:
    """The whole folder. Its photos are left out if they are as in the revision ``known``."""
    workspace, edits = editor.workspace, editor.edits
    entries = workspace.entries()
    photos = [_photo(workspace, entry) for entry in entries]
    revision = hashlib.sha256(ascii(photos).encode()).hexdigest()[:16]
    state = empty_state(workspace.models)
    if not all(map(is_example, entries)):
        state['examples'] = {}
    job = editor.tuning.progress
    if not job and (waiting := sum(map(workspace.needs_draft, entries))):
        total = sum(not entry.checked for entry in entries)
        job = {'doing': 'Drafting', 'done': total - waiting, 'total': total}
    return state | {
        'revision': revision,
        'photos': None if revision == known else photos,
        'settings': asdict(workspace.settings),
        'edits': edits,
        'job': job and {**job, 'can_stop': workspace.is_tuning},
        'tuning': editor.tuning.outcome,
        'is_tuned': workspace.is_tuned,
    }


def photo_view(editor: Editor, photo: str) -> Json:
    """One photo with its labels. It is drafted first, if it needs that."""
    workspace = editor.workspace
    with workspace.lock:
        entry = workspace.entry(photo)
        view: Json = {'width': 4, 'height': 3, 'overlay': None, 'classes': [], 'notes': []}
        try:
            path = workspace.photo(entry)
            workspace.failures.pop(entry.stem, None)
            entry = workspace.draft(entry)
            if entry.labels:
                view |= _labels(workspace.folder.read(entry.stem), workspace.question)
            else:
                view['height'], view['width'] = upright_size(path)
        except InputError as error:  # The page still shows it, so that one can go past it.
            workspace.failures[entry.stem] = str(error)
            view['notes'] = [str(error).replace(str(entry.photo), entry.name)]
        history = editor.history(entry)
        return view | {
            **_photo(workspace, entry),
            'asked': _asked(workspace.question),
            'can_undo': bool(history.undo),
            'can_redo': bool(history.redo),
            'can_delete': editor.is_uploaded(entry),
        }


def _photo(workspace: Workspace, entry: Entry) -> Json:
    if entry.checked:
        state = 'corrected' if entry.corrected else 'ticked'
    elif entry.stem in workspace.failures:
        state = 'failed'
    else:
        state = 'draft' if entry.labels else 'new'
    return {
        'id': photo_id(entry),
        'name': entry.name,
        'version': entry.version,
        'state': state,
        'confidence': round(entry.record.confidence, 4),
        'is_stale': workspace.needs_draft(entry),
    }


def _labels(result: Prediction, question: Question | None) -> Json:
    """The overlay, and a row for each class in the order of the words, so that no row moves."""
    vocabulary, shares = result.vocabulary, result.areas
    counts = {} if result.objects is None else result.counts
    asked = question.names if question else vocabulary.names
    rows = [
        {
            'name': name,
            'colour': f'#{bytes(colour).hex()}',
            'share': shares[name],
            'objects': counts.get(name),
            'is_background': index == vocabulary.background,
        }
        for index, (name, colour) in enumerate(zip(result.names, vocabulary.palette, strict=True))
        if name in asked or shares[name]
    ]
    named = [name for index, name in enumerate(result.names) if index != vocabulary.background]
    notes = list(question.notes) if question else []
    if absent := [f'“{name}”' for name in named if name in asked and not shares[name]]:
        notes.append(f'Not in this photo: {first_few(absent, 10)}.')
    if kept := [f'“{name}”' for name in named if name not in asked and shares[name]]:
        notes.append(f'No longer among the words, but kept here: {first_few(kept, 10)}.')
    rows.sort(key=lambda row: bool(row['is_background']))
    size = dict(zip(('height', 'width'), result.labels.shape, strict=True))
    return {**size, 'overlay': overlay_url(result), 'classes': rows, 'notes': notes}


def _asked(question: Question | None) -> list[Json]:
    if question is None:
        return []
    vocabulary = question.query.vocabulary
    return [
        {
            'name': name,
            'reading': 'everything else' if index == vocabulary.background else reading,
            'prompts': vocabulary.words_of(index),
            'examples': [not prompt.startswith('not-') for prompt in question.examples_of(name)],
        }
        for index, (name, reading) in enumerate(
            zip(question.names, readings(vocabulary), strict=True)
        )
    ]
