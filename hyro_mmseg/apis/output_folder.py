"""The folder that ``hyro predict`` writes."""

import hashlib
import json
import os
import unicodedata
from itertools import chain, count
from pathlib import Path

from PIL import Image

from hyro_mmseg import atomic
from hyro_mmseg.apis.drawing import OPACITY
from hyro_mmseg.apis.photos import LABELS_SUFFIX, OVERLAY_SUFFIX, local_path
from hyro_mmseg.apis.prediction import Prediction
from hyro_mmseg.errors import InputError, reason
from hyro_mmseg.vocabulary import Vocabulary

_CLASSES_FILE = 'classes.json'


class OutputFolder:
    """``STEM.labels.png`` and ``STEM.overlay.png`` for each photo, and ``classes.json``.

    A label map records its class names and a hash of its photo's path. So no photo takes the place
    of another's output, not even of an earlier run's.
    """

    def __init__(self, path: str | Path, vocabulary: Vocabulary, opacity: float = OPACITY) -> None:
        self._opacity = opacity
        self.path, self._vocabulary = local_path(path), vocabulary
        self._names = json.dumps(vocabulary.names)
        self._taken: set[str] = set()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f'{self.path} cannot be made a folder: {reason(error)}.') from error

    def save(self, prediction: Prediction, photo: Path, name: Path) -> str:
        """Write a photo's files, and return their stem: that of ``name``, if it is free."""
        stem = self._take_stem(photo, name)
        prediction.save(self.path / stem, self._opacity, self._notes(photo))
        return stem

    def keep_if_done(self, photo: Path, name: Path) -> bool:
        """Whether an earlier run wrote this photo's files, with these classes, since it changed."""
        stem = self._free_stem(photo, name)
        labels, overlay = (self.path / f'{stem}{end}' for end in (LABELS_SUFFIX, OVERLAY_SUFFIX))
        done = (
            self._notes(photo).items() <= _notes_of(labels).items()
            and overlay.is_file()
            and photo.stat().st_mtime <= labels.stat().st_mtime <= overlay.stat().st_mtime
        )
        if done:
            self._take_stem(photo, name)
        return done

    def outdated(self) -> list[Path]:
        """Earlier runs' label maps that ``classes.json`` no longer describes."""
        paths = sorted(self.path.rglob(f'*{LABELS_SUFFIX}')) if self._taken else []
        return [p for p in paths if _notes_of(p).get('classes', self._names) != self._names]

    def _notes(self, photo: Path) -> dict[str, str]:
        source = hashlib.sha256(os.fsencode(photo.resolve())).hexdigest()
        return {'photo': source, 'classes': self._names}

    def _free_stem(self, photo: Path, name: Path) -> str:
        plain, source = name.with_suffix('').as_posix(), self._notes(photo)['photo']
        stems = chain([plain], (f'{plain}-{number}' for number in count(2)))
        return next(stem for stem in stems if self._is_free(stem, source))

    def _take_stem(self, photo: Path, name: Path) -> str:
        stem = self._free_stem(photo, name)
        if not self._taken:
            self._write_classes()
        self._taken.add(_folded(stem))
        return stem

    def _is_free(self, stem: str, source: str) -> bool:
        # A file without our note may be a map that someone has corrected.
        path = self.path / f'{stem}{LABELS_SUFFIX}'
        ours = not os.path.exists(path) or _notes_of(path).get('photo') == source
        return ours and _folded(stem) not in self._taken

    def _write_classes(self) -> None:
        vocabulary = self._vocabulary
        classes: list[dict] = [
            {'id': index, 'name': name, 'colour': f'#{bytes(colour).hex()}', 'prompts': []}
            for index, (name, colour) in enumerate(
                zip(vocabulary.names, vocabulary.palette, strict=True)
            )
        ]
        for prompt, vote in zip(vocabulary.prompts, vocabulary.votes, strict=True):
            classes[vote]['prompts'].append(prompt)
        rows = ',\n'.join(f'  {json.dumps(row, ensure_ascii=False)}' for row in classes)
        text = f'[\n{rows}\n]\n'.encode(errors='backslashreplace').decode()
        atomic.write_text(self.path / _CLASSES_FILE, text)


def _folded(stem: str) -> str:
    """On many file systems, names that differ only in case or in how accents are coded clash."""
    return unicodedata.normalize('NFC', stem).casefold()


def _notes_of(path: Path) -> dict:
    try:
        with Image.open(path) as picture:
            return picture.info
    except (OSError, ValueError, Image.DecompressionBombError):
        return {}
