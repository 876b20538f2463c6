"""A person's changes to a workspace. Each is on the disk when its method returns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from hyro_mmseg.app import tools
from hyro_mmseg.app.history import History, Step
from hyro_mmseg.app.questions import Settings, ask_with_examples
from hyro_mmseg.app.tools import Canvas, Reminder, Tool
from hyro_mmseg.app.tuning import Tuning
from hyro_mmseg.app.workspace import Workspace
from hyro_mmseg.errors import InputError
from hyro_mmseg.inference.examples.example import sample_of
from hyro_mmseg.inference.words.concepts import countable_classes
from hyro_mmseg.io.output.entries import Entry
from hyro_mmseg.io.output.folder import UPLOADS
from hyro_mmseg.io.photos import read_photo
from hyro_mmseg.options import DEFAULTS
from hyro_mmseg.results.editing import renumbered
from hyro_mmseg.results.instance import bounding_box
from hyro_mmseg.results.prediction import Prediction
from hyro_mmseg.vocabulary import BACKGROUND, Vocabulary

CHANGED = 'These labels had changed meanwhile, so that was not done. Look at them again.'
_ONLY_THE_BACKGROUND = 'Only the background is called “background”.'
_HISTORIES_KEPT = 20
_LEAST_OF_OUTLINE = 0.2  # If SAM finds less in an outline, that holds no one thing.


class Editor:
    """Correct, tick, undo and rename in a workspace.

    A method that takes ``seen`` does nothing unless that is still the version of the labels.

    Attributes:
        edits: How many changes were made, so that a download can tell if its page missed one.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.folder = workspace, workspace.folder
        self.tuning = Tuning(workspace, self.changing_classes)
        self.edits = 0
        self._histories: dict[str, History] = {}

    def history(self, entry: Entry) -> History:
        """A photo's steps, unless another program has changed its labels since."""
        history = self._histories.get(entry.stem)
        return history if history and history.version == entry.version else History(entry.version)

    def correct(
        self, photo: str, seen: str, tool: Tool, name: str, places: Sequence[tuple[float, float]]
    ) -> None:
        """Apply a tool at one place, or inside an outline. ``(1, 1)`` is the bottom right."""
        with self._changing(photo, seen) as entry:
            canvas = self._canvas(entry)
            result = canvas.result
            if name not in result.names:
                raise Reminder('Choose one of the classes first.')
            label, (height, width) = result.names.index(name), result.labels.shape
            points = _to_pixels(places, height, width)
            visible = True if result.alpha is None else result.alpha > 0

            def select(**clicks: Any) -> np.ndarray:
                return self._select(entry, clicks) & visible

            if len(points) > 1:
                inside = tools.inside_outline(points, (height, width)) & visible
                self._save_step(entry, canvas, tools.draw(canvas, tool, label, inside))
            else:
                self._save_step(entry, canvas, tools.click(canvas, tool, label, points[0], select))

    def tick(self, photo: str, seen: str, is_right: bool) -> None:
        with self._changing(photo, seen) as entry:
            history = self.history(entry)
            history.version = self.folder.tick(entry.stem, seen, is_right).version

    def retrace(self, photo: str, seen: str, is_redo: bool) -> None:
        """Undo or redo one step."""
        with self._changing(photo, seen) as entry:
            history = self.history(entry)
            source, target = (history.undo, history.redo)[:: -1 if is_redo else 1]
            if not source:
                return
            step, now = source[-1], self._canvas(entry)
            if step.entry.checked or step.question is self.workspace.question:
                canvas = step.restore(now.result)
            else:  # That draft answered other words.
                canvas = self._new_draft(entry)
            written = self._write(entry, canvas, is_draft=not step.entry.corrected)
            if step.entry.ticked:
                written = self.folder.tick(entry.stem, written.version)
            written = self.workspace.draft(written)
            source.pop()
            target.append(Step.take(now, entry, self.workspace.question))
            history.version = written.version

    def change_settings(self, settings: Settings, photo: str | None) -> None:
        """Take new words or options. Of the photos that were checked, only ``photo`` follows.

        Its corrections stay on top of the new draft. A tick does not, if the labels change.
        """
        with self.changing_classes():
            self.workspace.check_not_tuning()
            self.workspace.use_settings(settings)
        if photo is not None:
            self._follow_question(photo)

    def add_example(
        self, photo: str, name: str, places: Sequence[tuple[float, float]], is_negative: bool
    ) -> None:
        """Have the drafts find more of what is at a place or in an outline, or less of it."""
        workspace, name = self.workspace, _checked_name(name)
        with self.changing_classes():
            workspace.check_not_tuning()
            question, entry = workspace.question, workspace.entry(photo)
            known = (*question.names,) if question else ()
            name = next((one for one in known if one.casefold() == name.casefold()), name)
            if is_negative and name not in known:
                raise Reminder('Name the class that this should not be.')
            pixels = read_photo(workspace.photo(entry), workspace.predictor.bands).pixels
            mask = self._marked(entry, _to_pixels(places, *pixels.shape[:2]), pixels.shape[:2])
            tile = question.options.tile if question else None
            sample = sample_of(pixels, mask, None, tile, is_negative)
            earlier = question.examples_of(name) if question else []
            # The same thing, marked the other way, is a change of mind.
            same = sample.prompt.removeprefix('not-')
            examples = [*(one for one in earlier if not one.endswith(same)), sample.prompt]
            workspace.use(lambda model: ask_with_examples(model, question, name, examples))
        self._follow_question(photo)

    def forget_example(self, photo: str, name: str) -> None:
        """Take back a class's newest example."""
        workspace = self.workspace
        with self.changing_classes():
            workspace.check_not_tuning()
            question = workspace.question
            if not question or not (examples := question.examples_of(name)):
                raise Reminder(f'“{name}” has no examples.')
            if len(question.query.vocabulary.prompts_of(question.names.index(name))) == 1:
                raise Reminder(f'“{name}” has no other example. Take it out of the words instead.')
            workspace.use(lambda model: ask_with_examples(model, question, name, examples[:-1]))
        self._follow_question(photo)

    def _marked(self, entry: Entry, points: list[tools.Point], shape: tuple) -> np.ndarray:
        """The thing under a click or in a loose outline, or else all that the outline holds."""
        if len(points) == 1:
            return self._select(entry, {'points': points})
        if not (inside := tools.inside_outline(points, shape)).any():
            return inside
        thing = self._select(entry, {'box': bounding_box(inside)}) & inside
        return thing if thing.sum() >= _LEAST_OF_OUTLINE * inside.sum() else inside

    def _follow_question(self, photo: str) -> None:
        with self.workspace.lock:
            if not (entry := self.workspace.entry(photo)).checked:
                return
            canvas, draft = self._canvas(entry), self._new_draft(entry)
            after = tools.redraft(canvas, draft.result) if entry.corrected else draft
            if not _is_same(canvas.result, after.result):
                self._save_step(entry, canvas, after, is_draft=not entry.corrected)

    def rename_class(self, old: str, new: str) -> None:
        new = _checked_name(new)
        if old.casefold() == BACKGROUND:
            raise InputError(_ONLY_THE_BACKGROUND)
        with self.changing_classes():
            self.workspace.check_not_tuning()
            names = self.folder.vocabulary.names if self.folder.vocabulary else ()
            if new.casefold() in (name.casefold() for name in names if name != old):
                raise InputError(f'“{new}” is a class already.')
            self.workspace.rename_class(old, new)
            for history in self._histories.values():
                history.rename_class(old, new)

    def add_classes(self, vocabulary: Vocabulary) -> None:
        """Ask for these classes too."""
        workspace = self.workspace
        asked = workspace.question.names if workspace.question else ()
        if new := [name for name in vocabulary.names if name not in asked]:
            settings = workspace.settings
            words = [settings.words] if asked else []
            words += [name for name in new if name != BACKGROUND]
            background = BACKGROUND in (*asked, *new)
            settings = replace(settings, words=', '.join(words), background=background)
            self.change_settings(settings, None)

    def add_correction(self, stem: str, result: Prediction) -> bool:
        """Save labels that were corrected elsewhere. Returns False if it has its own by now."""
        with self.workspace.lock:
            result = renumbered(result, self.folder.vocabulary or result.vocabulary)
            if not self.folder.save(stem, result):  # Only a draft can be corrected.
                return False
            entry = self.folder.entry(stem)
            self._write(entry, Canvas(result, np.ones(result.labels.shape, bool)), is_draft=False)
            self.edits += 1
            return True

    def delete(self, photo: str, seen: str) -> None:
        with self.workspace.lock:
            if (entry := self.workspace.entry(photo)).version != seen:
                raise Reminder(CHANGED)
            if not self.is_uploaded(entry):
                raise InputError(f'{entry.name} is in a folder of your own. Delete it there.')
            self.folder.remove(entry.stem)
            self.edits += 1

    def is_uploaded(self, entry: Entry) -> bool:
        uploads = (self.folder.path / UPLOADS).resolve()
        return entry.photo is None or entry.photo.resolve().is_relative_to(uploads)

    @contextmanager
    def changing_classes(self) -> Iterator[None]:
        """Keep the histories through a block that may renumber the label maps."""
        with self.workspace.lock:
            before = {entry.stem: self.history(entry) for entry in self.workspace.entries()}
            yield
            for entry in self.workspace.entries():
                if entry.stem in before:
                    before[entry.stem].version = entry.version
            self.edits += 1

    @contextmanager
    def _changing(self, photo: str, seen: str) -> Iterator[Entry]:
        with self.workspace.lock:
            entry = self.workspace.entry(photo)
            if not entry.fits:  # Another tab or program has changed the classes.
                entry = self.workspace.draft(entry)
            if entry.version != seen:
                raise Reminder(CHANGED)
            if entry.labels is None:
                raise Reminder('Type some words and press Label first.')
            yield entry
            self.edits += 1

    def _canvas(self, entry: Entry) -> Canvas:
        self.workspace.photo(entry)
        result, painted = self.folder.read(entry.stem), entry.painted()
        if painted is None:
            painted = np.zeros(result.labels.shape, bool)
        countable = set(countable_classes(result.vocabulary))
        if question := self.workspace.question:  # It knows what a renamed class was.
            names = {question.names[i] for i in countable_classes(question.query.vocabulary)}
            countable |= {index for index, name in enumerate(result.names) if name in names}
        return Canvas(result, painted, countable)

    def _new_draft(self, entry: Entry) -> Canvas:
        """A new draft, numbered by the folder's classes."""
        draft = self.workspace.predict(entry)
        draft = renumbered(draft, self.folder.vocabulary or draft.vocabulary)
        return Canvas(draft, np.zeros(draft.labels.shape, bool))

    def _select(self, entry: Entry, clicks: dict[str, Any]) -> np.ndarray:
        workspace = self.workspace
        path = workspace.photo(entry)
        options = workspace.question.options if workspace.question else DEFAULTS
        with workspace.models.turn():
            encoded = workspace.models.encoded(workspace.predictor, path, options)
            return workspace.predictor.select(encoded, **clicks).mask

    def _save_step(
        self, entry: Entry, before: Canvas, after: Canvas, is_draft: bool = False
    ) -> None:
        history = self.history(entry)
        written = self._write(entry, after, is_draft)
        history.version = (self.workspace.draft(written) if is_draft else written).version
        history.undo.append(Step.take(before, entry, self.workspace.question))
        history.redo.clear()
        self._histories.pop(entry.stem, None)
        self._histories[entry.stem] = history
        if len(self._histories) > _HISTORIES_KEPT:
            del self._histories[next(iter(self._histories))]

    def _write(self, entry: Entry, canvas: Canvas, is_draft: bool) -> Entry:
        result = replace(canvas.result, objects=canvas.objects)
        painted = None if is_draft else canvas.painted
        return self.folder.correct(entry.stem, result, entry.version, painted, draft=is_draft)


def _checked_name(name: str) -> str:
    if not (name := name.strip()) or set(name) & set(',|\uff0c\u3001\u060c\n'):
        raise InputError('Give one name, without a comma or a |.')
    if name.casefold() == BACKGROUND:
        raise InputError(_ONLY_THE_BACKGROUND)
    return name


def _to_pixels(places: Sequence[tuple[float, float]], height: int, width: int) -> list[tools.Point]:
    return [(min(int(x * width), width - 1), min(int(y * height), height - 1)) for x, y in places]


def _is_same(a: Prediction, b: Prediction) -> bool:
    boxes = [[(one.label, one.box, one.area) for one in x.objects or ()] for x in (a, b)]
    return np.array_equal(a.labels, b.labels) and boxes[0] == boxes[1]
