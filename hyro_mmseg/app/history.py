"""Undo and redo. The folder holds only the present labels, so these last until the server stops."""

import pickle
import zlib
from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np

from hyro_mmseg.app.questions import Question
from hyro_mmseg.app.tools import Canvas, Reminder
from hyro_mmseg.io.output.entries import Entry
from hyro_mmseg.results.editing import renumbered
from hyro_mmseg.results.prediction import Prediction
from hyro_mmseg.vocabulary import Vocabulary

STEPS_KEPT = 50


@dataclass(eq=False)
class Step:
    """A photo's labels at one time, compressed.

    Attributes:
        names: The classes that their numbers stand for.
        entry: What the folder said of them.
        question: What the model was asked at that time.
    """

    names: list[str]
    entry: Entry
    question: Question | None
    packed: bytes = field(repr=False)

    @staticmethod
    def take(canvas: Canvas, entry: Entry, question: Question | None) -> 'Step':
        result = canvas.result
        parts = result.labels.astype(np.uint16), result.objects, result.things, canvas.painted
        return Step(result.names, entry, question, zlib.compress(pickle.dumps(parts), 1))

    def restore(self, now: Prediction) -> Canvas:
        """Put these labels, by their names, in the place of a photo's present ones."""
        labels, objects, things, painted = pickle.loads(zlib.decompress(self.packed))
        for index, name in enumerate(self.names):
            if name not in now.names and (labels == index).any():
                raise Reminder(f'Those labels have “{name}”. Put it back among the words first.')
        then = replace(
            now,
            labels=labels.astype(np.int64),
            vocabulary=Vocabulary.from_names(self.names),
            confidence=np.broadcast_to(np.float32(self.entry.record.confidence), labels.shape),
            objects=[replace(one, name=self.names[one.label]) for one in objects or ()],
            things=things,
        )
        return Canvas(renumbered(then, now.vocabulary), painted)


@dataclass(eq=False)
class History:
    """The steps before and after one version of a photo's labels."""

    version: str
    undo: deque[Step] = field(default_factory=lambda: deque(maxlen=STEPS_KEPT))
    redo: deque[Step] = field(default_factory=deque)

    def rename_class(self, old: str, new: str) -> None:
        for step in (*self.undo, *self.redo):
            step.names = [new if name == old else name for name in step.names]
