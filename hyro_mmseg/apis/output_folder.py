"""The folder that ``hyro predict`` writes."""

import hashlib
import json
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from itertools import chain, count
from pathlib import Path

import numpy as np
from PIL import Image

from hyro_mmseg import atomic
from hyro_mmseg.apis.drawing import OPACITY
from hyro_mmseg.apis.overlap import write_behind
from hyro_mmseg.apis.photos import LABELS_SUFFIX, OVERLAY_SUFFIX, local_path
from hyro_mmseg.apis.prediction import Prediction
from hyro_mmseg.datasets.files import read_image, read_mask, save_labels
from hyro_mmseg.errors import InputError, reason
from hyro_mmseg.formats import WRITERS, check_formats
from hyro_mmseg.formats.writer import hex_colours
from hyro_mmseg.vocabulary import Vocabulary

_CLASSES_FILE = 'classes.json'


class OutputFolder:
    """``STEM.labels.png`` and ``STEM.overlay.png`` for each photo, and ``classes.json``.

    A label map records its class names and a hash of its photo's path. So no photo takes the place
    of another's output, not even of an earlier run's.

    Args:
        formats: Further ones to write, of ``formats.WRITERS``. They need a ``with`` block.
    """

    def __init__(
        self,
        path: str | Path,
        vocabulary: Vocabulary,
        opacity: float = OPACITY,
        formats: Sequence[str] = (),
    ) -> None:
        self._opacity = opacity
        self.path, self._vocabulary = local_path(path), vocabulary
        self._names = json.dumps(vocabulary.names)
        self._taken: set[str] = set()
        self._photo_names: set[str] = set()
        check_formats(formats)
        self._writers = [WRITERS[name](self.path, vocabulary) for name in dict.fromkeys(formats)]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f'{self.path} cannot be made a folder: {reason(error)}.') from error

    def __enter__(self) -> 'OutputFolder':
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Write the formats that hold all the photos in one file, with those done so far."""
        for writer in self._writers if self._taken else ():
            with suppress(InputError) if error else nullcontext():  # The first error says more.
                writer.close()

    def save(self, prediction: Prediction, photo: Path, name: Path) -> str:
        """Write a photo's files, and return their stem: that of ``name``, if it is free."""
        stem = self.take_stem(photo, name)
        notes = {**self._notes(photo), 'confidence': json.dumps(prediction.class_confidences)}
        prediction.save(self.path / stem, self._opacity, notes)
        self._add(prediction, stem, name)
        return stem

    def save_frame(self, prediction: Prediction, video: Path, stem: str, number: int) -> None:
        """Write a frame's label map and further formats, under a stem from :meth:`take_stem`."""
        own = frame_stem(stem, number)
        with atomic.writing(self.path / f'{own}{LABELS_SUFFIX}') as draft:
            save_labels(prediction.labels, len(self._vocabulary), draft, self._notes(video))
        name = Path(stem, prediction.path.name) if prediction.path else Path(f'{own}.jpg')
        if not prediction.path and any(writer.names_photos for writer in self._writers):
            with atomic.writing(self.path / name) as draft:
                Image.fromarray(prediction.image).save(draft, quality=95)
        if self._writers:
            self._add(prediction, own, name)

    def keep_if_done(self, photo: Path, name: Path) -> bool:
        """Whether an earlier run wrote this photo's files, with these classes, since it changed.

        If so, its label map is written in the further formats.
        """
        stem = self._free_stem(photo, name)
        labels, overlay = (self.path / f'{stem}{end}' for end in (LABELS_SUFFIX, OVERLAY_SUFFIX))
        notes = _notes_of(labels)
        done = (
            self._notes(photo).items() <= notes.items()
            and ('confidence' in notes or not self._writers)
            and overlay.is_file()
            and photo.stat().st_mtime <= labels.stat().st_mtime <= overlay.stat().st_mtime
        )
        if done:
            self.take_stem(photo, name)
        if done and self._writers:
            self._add(self._read_back(photo, labels, notes['confidence']), stem, name)
        return done

    def take_stem(self, photo: Path, name: Path) -> str:
        """Reserve a stem for a photo's files."""
        stem = self._free_stem(photo, name)
        if not self._taken:
            self._write_classes()
        self._taken.add(_folded(stem))
        return stem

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

    def _add(self, prediction: Prediction, stem: str, name: Path) -> None:
        photo = name.as_posix()
        if photo in self._photo_names:  # from another of the input folders
            photo = stem + name.suffix
        self._photo_names.add(photo)
        for writer in self._writers:
            writer.add(prediction, stem, photo)

    def _read_back(self, photo: Path, label_map: Path, confidences: str) -> Prediction:
        """An earlier run's result, in which each pixel has its class's mean confidence."""
        labels = np.asarray(read_mask(label_map).ids, np.int64)
        means = np.zeros(len(self._vocabulary), np.float32)
        for index, mean in json.loads(confidences).items():
            means[int(index)] = mean
        return Prediction(labels, None, read_image(photo), self._vocabulary, photo, means[labels])

    def _is_free(self, stem: str, source: str) -> bool:
        # A file without our note may be a map that someone has corrected.
        paths = (self.path / f'{name}{LABELS_SUFFIX}' for name in (stem, frame_stem(stem, 0)))
        ours = all(not os.path.exists(p) or _notes_of(p).get('photo') == source for p in paths)
        return ours and _folded(stem) not in self._taken

    def _write_classes(self) -> None:
        vocabulary = self._vocabulary
        classes: list[dict] = [
            {'id': index, 'name': name, 'colour': colour, 'prompts': []}
            for index, (name, colour) in enumerate(
                zip(vocabulary.names, hex_colours(vocabulary), strict=True)
            )
        ]
        for prompt, vote in zip(vocabulary.prompts, vocabulary.votes, strict=True):
            classes[vote]['prompts'].append(prompt)
        rows = ',\n'.join(f'  {json.dumps(row, ensure_ascii=False)}' for row in classes)
        text = f'[\n{rows}\n]\n'.encode(errors='backslashreplace').decode()
        atomic.write_text(self.path / _CLASSES_FILE, text)


def save_predictions(
    predictions: Prediction | Iterable[Prediction],
    folder: str | os.PathLike,
    formats: str | Sequence[str] = (),
    *,
    root: str | os.PathLike | None = None,
    opacity: float = OPACITY,
) -> list[str]:
    """Write results of one vocabulary as ``hyro predict`` does, and return their stems.

    Args:
        formats: Any of ``coco``, ``cvat``, ``label-studio``, ``yolo``, ``palette``, ``cutout``
            and ``csv``, beside the label maps and overlays.
        root: The folder that the photos' names start from. By default a name has no folder, and
            a photo that came from no file is numbered.
    """
    results = iter([predictions] if isinstance(predictions, Prediction) else predictions)
    if (first := next(results, None)) is None:
        return []

    def jobs(out: OutputFolder) -> Iterator[tuple[Path, Callable[[], str]]]:
        for number, result in enumerate(chain([first], results)):
            if result.vocabulary.names != first.vocabulary.names:
                raise InputError(
                    'One folder holds one list of classes, and these results have two.'
                )
            name = Path(result.path.name if result.path else f'{number:06}.png')
            if result.path and root is not None:
                name = result.path.absolute().relative_to(local_path(root).absolute())
            # Without a file, the pixels say which photo it is.
            photo = result.path or Path(hashlib.sha256(result.image.tobytes()).hexdigest())
            yield photo, partial(out.save, result, photo, name)

    stems = []
    formats = [formats] if isinstance(formats, str) else formats
    with OutputFolder(local_path(folder), first.vocabulary, opacity, formats) as out:
        for _, stem in write_behind(jobs(out)):
            if isinstance(stem, InputError):
                raise stem
            stems.append(stem)
    return stems


def frame_stem(stem: str, number: int) -> str:
    return f'{stem}/{number:06}'


def _folded(stem: str) -> str:
    """On many file systems, names that differ only in case or in how accents are coded clash."""
    return unicodedata.normalize('NFC', stem).casefold()


def _notes_of(path: Path) -> dict:
    try:
        with Image.open(path) as picture:
            return picture.info
    except (OSError, ValueError, Image.DecompressionBombError):
        return {}
