"""An output folder as the page sees it: its photos, and the question that its drafts answer."""

import hashlib
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import IO

from hyro_mmseg.app.limits import MAX_PIXELS
from hyro_mmseg.app.models import TUNED_SUFFIX, Models
from hyro_mmseg.app.questions import Question, Settings, ask, ask_again, ask_by_form, first_words
from hyro_mmseg.app.tools import Reminder
from hyro_mmseg.errors import InputError, reason
from hyro_mmseg.inference.predictor import Predictor
from hyro_mmseg.io.output.entries import Entry
from hyro_mmseg.io.output.folder import OutputFolder
from hyro_mmseg.io.output.manifest import SCRATCH
from hyro_mmseg.io.photos import open_picture
from hyro_mmseg.io.rasters.detection import is_raster
from hyro_mmseg.io.samples import load_samples
from hyro_mmseg.options import DEFAULTS
from hyro_mmseg.results.prediction import Prediction
from hyro_mmseg.utils.progress import say
from hyro_mmseg.vocabulary import is_example


class Workspace:
    """An output folder, with the model that drafts its labels.

    Attributes:
        lock: Held for each change. Take it before a turn of the models, and never in one.
        question: ``None`` until there are words.
        failures: By stem, why a photo could not be drafted.
        is_tuning: Meanwhile the classes stay as they are, and nothing is drafted unasked.
    """

    def __init__(self, models: Models, path: Path) -> None:
        self.models, self.folder = models, OutputFolder(path)
        self.lock = threading.RLock()
        self.question: Question | None = None
        self.failures: dict[str, str] = {}
        self.is_tuning = False
        self.tuned_path = self.folder.path / models.tuned_name
        self._scratch = self.folder.path / SCRATCH / 'download'
        self._stems: dict[str, str] = {}
        self._is_map = cache(_is_map)
        self._request, request = self._stored_request(), self.folder.request
        model = request.model if request else None
        self.is_tuned = bool(model and model.resolve() == self.tuned_path.resolve())
        self.is_tuned &= self.tuned_path.is_file()
        self._is_ours = False  # whether the folder's request is our question
        prompts = [*filter(is_example, request.vocabulary.prompts if request else ())]
        if len(load_samples(self.folder.path, prompts)) < len(prompts):
            say(f'warning: {path} has lost some of its examples. Give the classes again.')
        elif model:
            self.use(self._stored_question)
        elif request:  # Nothing says what made its drafts, so they stay.
            with models.turn():
                self.question = self._stored_question(self.predictor)
        elif own := models.base.own_classes:
            self.use(lambda predictor: ask(predictor, own, DEFAULTS))

    @property
    def predictor(self) -> Predictor:
        return self.models.predictor(self.tuned_path if self.is_tuned else None)

    @property
    def settings(self) -> Settings:
        return self.question.settings if self.question else first_settings(self.models)

    def entries(self) -> list[Entry]:
        """The folder's photos. Frames of videos and maps are left to other programs."""
        entries = [
            entry
            for entry in self.folder.entries()
            if not (entry.record.video or self._is_map(entry.photo))
        ]
        self._stems = {photo_id(entry): entry.stem for entry in entries}
        return entries

    def entry(self, wanted: str) -> Entry:
        """The photo with an id."""
        if wanted not in self._stems:
            self.entries()
        if wanted in self._stems:
            entry = self.folder.entry(self._stems[wanted])
            if photo_id(entry) == wanted:
                return entry
        raise Reminder('That photo is no longer in the folder.')

    def photo(self, entry: Entry) -> Path:
        """A photo's file, if it is still there and not too large."""
        if (path := self.folder.photo(entry.stem)) is None:
            raise InputError(f'{entry.name} was moved or changed. Its labels are kept.')
        check_pixels(path, entry.name)
        return path

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Give an empty directory within the folder, so that a crash leaves no photo elsewhere."""
        with self.lock:
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._scratch.mkdir(parents=True)
            try:
                yield self._scratch
            finally:
                shutil.rmtree(self._scratch, ignore_errors=True)

    def use(self, make: Callable[[Predictor], Question]) -> None:
        """Have the folder's drafts answer another question from now on."""
        with self.lock:
            with self.models.turn():
                question = make(self.predictor)
            if earlier := self.folder.request:
                request = replace(question.request, opacity=earlier.opacity)
                question = replace(question, request=request)
            self.folder.use(question.request)
            self.question, self._request, self._is_ours = question, self._stored_request(), True
            self.failures.clear()

    def use_settings(self, settings: Settings) -> None:
        self.use(lambda predictor: ask_by_form(predictor, settings, self.question))

    def rename_class(self, old: str, new: str) -> None:
        with self.lock:
            self.folder.rename_class(old, new)
            if asked := self.question:
                names = [new if name == old else name for name in asked.names]
                classes = asked.words or asked.query.vocabulary
                self.use(lambda predictor: ask(predictor, classes, asked.options, names))

    def check_not_tuning(self) -> None:
        if self.is_tuning:
            raise Reminder('The model is being tuned on these classes. Wait for it, or stop it.')

    def needs_draft(self, entry: Entry) -> bool:
        if entry.checked or self.question is None or entry.stem in self.failures:
            return False
        return not entry.labels or not entry.fits or (self._is_ours and not entry.current)

    def predict(self, entry: Entry) -> Prediction:
        """Label a photo for someone who is waiting."""
        if (question := self.question) is None:
            raise Reminder('Type some words and press Label first.')
        path = self.photo(entry)
        with self.models.turn():
            encoded = self.models.encoded(self.predictor, path, question.options)
            return question.named(self.predictor.predict(encoded, question.query, question.options))

    def draft(self, entry: Entry) -> Entry:
        """Draft a photo now, if it needs that."""
        with self.lock:
            self._follow_other_runs()
            if self.question and self.needs_draft(entry):
                self.folder.save(entry.stem, self.predict(entry), self.question.request)
            return self.folder.entry(entry.stem)

    def draft_next(self) -> bool:
        """Draft one photo when the models are free. Returns whether any was waiting."""
        with self.lock:
            self._follow_other_runs()
            question, entry = self.question, next(filter(self.needs_draft, self.entries()), None)
        if question is None or entry is None or self.is_tuning:
            return False
        try:
            path = self.photo(entry)
            with self.models.spare_turn():
                if question is not self.question:
                    return True
                result = self.predictor.predict(path, question.query, question.options)
            with self.lock:
                if question is self.question and self.needs_draft(self.folder.entry(entry.stem)):
                    self.folder.save(entry.stem, question.named(result), question.request)
        except Exception as error:  # One photo must not stop the others.
            self.failures[entry.stem] = str(error) or reason(error)
        return True

    def _follow_other_runs(self) -> None:
        """Take the classes of a ``hyro predict`` into this folder, and leave its drafts alone."""
        if (request := self._stored_request()) != self._request:
            self._request, self._is_ours = request, False
            with self.models.turn():
                self.question = self._stored_question(self.predictor)

    def _stored_question(self, predictor: Predictor) -> Question:
        request = self.folder.request
        assert request is not None
        model, _held = request.model, load_samples(self.folder.path, request.vocabulary.prompts)
        if model and model.name.endswith(TUNED_SUFFIX) and model != predictor.path.resolve():
            request = replace(request, words=first_words(request))
        return ask_again(predictor, request)

    def _stored_request(self) -> dict | None:
        return vars(request) if (request := self.folder.request) else None


def _is_map(photo: Path | None) -> bool:
    return photo is not None and photo.is_file() and is_raster(photo)


def first_settings(models: Models) -> Settings:
    """What the form holds in a new folder."""
    own, refine = models.base.own_classes, models.base.protocol().refine
    return Settings(', '.join(own.names) if own else '', background=not own, refine=refine)


def photo_id(entry: Entry) -> str:
    """A name for a photo in addresses. No other picture ever has it, so browsers may cache it."""
    text = f'{entry.record.content}/{entry.stem}'
    return hashlib.sha256(text.encode(errors='replace')).hexdigest()[:16]


def check_pixels(file: Path | IO[bytes], name: str) -> None:
    """Refuse a photo that is too large, without decoding it."""
    with open_picture(file, upright=False) as picture:
        width, height = picture.size
    if height * width > MAX_PIXELS:
        raise InputError(
            f'{name} is {width:,} x {height:,} pixels, and this server takes {MAX_PIXELS:,} in '
            'all. Shrink it, or label it with the command “hyro predict”.'
        )
