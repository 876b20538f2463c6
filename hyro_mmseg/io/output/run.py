"""One run's work on an output folder, from the first check to the last export."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING

from hyro_mmseg.errors import InputError
from hyro_mmseg.io.formats.summary import Tracks
from hyro_mmseg.io.output import inputs
from hyro_mmseg.io.output.entries import LABELS, Entry
from hyro_mmseg.io.output.exports import MAPS, VIDEO_OVERLAY_SUFFIX, frame_stem
from hyro_mmseg.io.output.folder import OutputFolder
from hyro_mmseg.io.output.inputs import Input
from hyro_mmseg.io.output.manifest import Record
from hyro_mmseg.io.output.migration import unknown_request
from hyro_mmseg.io.output.request import Request, request_key, set_request
from hyro_mmseg.io.rasters import source_files
from hyro_mmseg.io.video.frames import Frame, FramePrediction
from hyro_mmseg.options import OPACITY
from hyro_mmseg.results.prediction import Prediction
from hyro_mmseg.utils.hashes import hash_values
from hyro_mmseg.utils.paths import local_path
from hyro_mmseg.utils.prefetch import write_behind

if TYPE_CHECKING:
    from hyro_mmseg.io.rasters.pieces import Piece
    from hyro_mmseg.io.rasters.reading import Raster


class Run(OutputFolder):
    """An output folder while one request fills it. The exports are listed when the block ends.

    Attributes:
        asked: The request.
        trusted: The photos that count as done although their model and options are not known.
    """

    def __init__(
        self, path: str | os.PathLike, request: Request, formats: Sequence[str], overwrite: bool
    ) -> None:
        super().__init__(path, formats, overwrite)
        self.asked, self._started = request, False
        self._photo_key = request_key(self._manifest, request)
        self._video_key = request_key(self._manifest, request, video=True)
        self._unknown_key = unknown_request(request.vocabulary)
        self.trusted: list[str] = []

    def __enter__(self) -> 'Run':
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._started:
            with suppress(InputError) if error else nullcontext():  # The first error says most.
                self._update(self._exports, stopped=error is not None)

    def begin(self, given: Sequence[Input]) -> list[str]:
        """Give each input its stem, or raise ``InputError`` if saving one would destroy work."""
        manifest, request = self._manifest, self.asked
        found = [inputs.identify(manifest, one) for one in given]
        with self._locked():
            plans = inputs.plan(manifest, found, self.overwrite, beside_corrections=False)
            old, asked, before = self.vocabulary, request.vocabulary, self.request
            is_same = bool(old and before and before.vocabulary.names == asked.names)
            classes = old if old and is_same else asked
            check = inputs.Check(self._exports, classes, self.overwrite, request.backdrop)
            if not self._started:
                has_work = any(p.replaces or not self._has_request(p.record) for p in plans)
                check.folder(plans, has_work)
            for plan in plans:
                check.input(plan)
            if not self._started:
                extra = old.names[len(asked) :] if old and is_same else ()
                set_request(self._exports, request, extra, keep_colours=is_same)
                self._started = True
            self._exports.inputs.update(stems := self._enter(plans))
            return stems

    def keep(self, stem: str, skip_done: bool) -> bool:
        """Keep a photo's result if a person checked it, or if it is done and may be skipped."""
        with self._locked():
            record = (entry := self.entry(stem)).record
            is_protected = self._is_protected(entry)
            is_done = skip_done and self._is_done(record)
            if is_done and record.request == self._unknown_key:
                self.trusted.append(record.name)
            if is_protected and entry.corrected and entry.labels and not is_done:
                self._manifest.kept[entry.labels] = None
        if is_done or is_protected:
            with self._exports.noting_problems(stem):
                self._exports.follow(stem)
        return is_done or is_protected

    def save(self, stem: str, prediction: Prediction, request: Request | None = None) -> bool:
        record = self._labelled_now(self._record(stem))
        if not (saved := self._save(record, prediction)):
            self.keep(stem, skip_done=False)
        return saved

    def maps(self, stem: str) -> tuple[list[str], bool]:
        """The formats with coordinates that a raster gets, and whether it needs no others."""
        with self._locked():
            record, asked = self._record(stem), set(self._exports.asked)
            maps = [name for name in self._exports.parts(record) if name in MAPS]
            return maps, bool(asked) and asked <= set(MAPS) and LABELS not in record.files

    def save_pieces(self, stem: str, pieces: Iterable['Piece'], raster: 'Raster') -> bool:
        """Save a raster of any size as ``STEM.labels.tif``, its GeoJSON and a reduced overlay."""
        record = self._labelled_now(self._record(stem))
        with self._locked():
            parts = ['geotiff', *self._exports.parts(record, windowed=True)]
            names = self._manifest.vocabulary.names
        if names[: len(self.asked.vocabulary)] != self.asked.vocabulary.names:
            raise InputError(f'Another run has changed the classes of {self.path}.')
        with self._manifest.drafting() as drafts:
            self._exports.draw_pieces(stem, pieces, raster, parts, drafts)
            return self._commit_draft(record, list(names), drafts)

    def frames_done(self, stem: str, skip_done: bool) -> int | None:
        """How many of a video's first frames to keep, or ``None`` if there is nothing to do."""
        with self._locked():
            video, exports = self._record(stem), self._exports
            was_finished = bool(video.frames) and self._has_request(video)
            if not skip_done and (self.overwrite or was_finished):
                return 0
            frames = (self._manifest.get(frame_stem(stem, number)) for number in count())
            done = next(n for n, frame in enumerate(frames) if not (frame and self._is_done(frame)))
            if was_finished and done == video.frames and exports.shows_its_frames(video):
                records = self._manifest.having('video', stem)
                lacks_a_format = any(set(exports.parts(r)) - {'photo', *r.made} for r in records)
                files = [
                    f'{stem}{VIDEO_OVERLAY_SUFFIX}',
                    *chain(*(r.hashes for r in [video, *records])),
                ]
                if not lacks_a_format and all((self.path / name).exists() for name in files):
                    return None
            return done

    def saved_frame(self, stem: str, number: int, frame: Frame) -> FramePrediction:
        """The result that the folder has for a frame."""
        return self._exports.shown_frame(stem, number, frame)

    def save_video(self, stem: str, items: Iterable[FramePrediction | Frame]) -> Tracks:
        """Save each frame's result, and draw the overlay. A bare ``Frame`` keeps the saved one."""
        options = self.asked.options
        video = replace(self._record(stem), fps=options.fps, bands=list(options.bands or ()))
        video = replace(video, request=self._video_key)

        def save(number: int, item: FramePrediction | Frame) -> FramePrediction:
            record = self._frame(video, number, item.path)
            if not isinstance(item, Frame):
                if self._save(replace(record, request=self._video_key), item):
                    return item
                item = Frame(item.image, item.time, item.duration, item.path, item.alpha)
            return self.saved_frame(stem, number, item)

        def shown() -> Iterator[FramePrediction]:
            jobs = ((Path(video.name), partial(save, *one)) for one in enumerate(items))
            for _, outcome in write_behind(jobs):
                if isinstance(outcome, InputError):
                    raise outcome
                yield outcome

        tracks = self._exports.draw_video(video, shown())
        shutil.rmtree(self.video_scratch(stem).parent, ignore_errors=True)
        return tracks

    def clips(self, stem: str) -> list[Path]:
        """A video's finished clips."""
        return list(self._exports.clips(self._record(stem)).values())

    def video_scratch(self, stem: str) -> Path:
        """A folder for this request's work on a video, which stays until the video is finished."""
        own, key = hash_values(stem), hash_values(self._record(stem).content, self._video_key)
        return self._manifest.scratch / f'video-{own[:16]}' / key[:16]

    def outdated(self) -> list[Path]:
        """Earlier runs' label maps that ``classes.json`` no longer describes."""
        return sorted(entry.labels for entry in self.entries() if entry.labels and not entry.fits)

    def _frame(self, video: Record, number: int, path: Path | None) -> Record:
        manifest, stem = self._manifest, frame_stem(video.stem, number)
        with self._locked():
            old = manifest.get(stem)
            new = replace(old or Record(stem), video=video.stem, name=f'{stem}.jpg')
            if path:
                name = f'{video.stem}/{path.name}'
                if any(other.stem != stem for other in manifest.having('name', name)):
                    name = stem + path.suffix
                new = replace(
                    new, name=name, photo=manifest.relative(path), content=manifest.digest(path)
                )
            if old and old != new:
                manifest.put(new)
        return new

    def _labelled_now(self, record: Record) -> Record:
        return replace(
            record,
            request=self._photo_key,
            bands=list(self.asked.options.bands or ()),
            side_files=self._side_files(record),
        )

    def _side_files(self, record: Record) -> str:
        """A hash of the other files that a raster is read from. They do not identify it."""
        others = source_files(self._manifest.locate(record.photo))[1:] if record.photo else []
        return hash_values([self._manifest.digest(path) for path in others]) if others else ''

    def _has_request(self, record: Record) -> bool:
        key = self._video_key if record.is_video or record.video else self._photo_key
        return record.request in (key, self._unknown_key)

    def _is_done(self, record: Record) -> bool:
        if not (self._has_request(record) and self._manifest.fits(record)):
            return False
        if not record.video and record.side_files != self._side_files(record):
            return False
        entry, asked = Entry(self._manifest, record), set(self._exports.asked)
        if not entry.in_windows:
            return bool(entry.labels)
        # A raster that was labelled in windows has its objects in its GeoJSON alone.
        has_objects = (self.path / f'{record.stem}{MAPS["geojson"]}').exists()
        lacks_objects = self.asked.options.objects and 'geojson' in asked and not has_objects
        return asked <= set(MAPS) and not lacks_objects


def save_predictions(
    predictions: Prediction | Iterable[Prediction],
    folder: str | os.PathLike,
    formats: str | Sequence[str] = (),
    *,
    root: str | os.PathLike | None = None,
    opacity: float = OPACITY,
    overwrite: bool = False,
) -> list[str]:
    """Write results of one vocabulary as ``hyro predict`` does, and return their stems.

    Args:
        formats: Any choices of ``--format``, to write beside the label maps and overlays.
        root: The folder that the photos' names start from. By default a name has no folder, and
            a photo that came from no file is numbered.
        overwrite: Also replace files that were edited, or that hyro did not write.
    """
    given = [predictions] if isinstance(predictions, Prediction) else predictions
    results = iter(given)
    if (first := next(results, None)) is None:
        return []

    def as_input(number: int, result: Prediction) -> Input:
        if result.vocabulary.names != first.vocabulary.names:
            raise InputError('One folder holds one list of classes, and these results have two.')
        name = Path(result.path.name if result.path else f'{number:06}.png')
        if result.path and root is not None:
            photo, top = (Path(os.path.abspath(path)) for path in (result.path, local_path(root)))
            if not photo.is_relative_to(top):
                raise InputError(f'{result.path} does not lie below the root {root}.')
            name = photo.relative_to(top)
        if result.path and result.path.is_file():
            return Input(result.path, name)
        # Without a file, the pixels say which photo it is.
        return Input(None, name, content=hashlib.sha256(result.image.tobytes()).hexdigest())

    def jobs(run: Run) -> Iterator[tuple[Path, Callable[[], bool]]]:
        if isinstance(given, Sequence):  # An iterator's results are checked as they come.
            stems.extend(run.begin([as_input(*pair) for pair in enumerate(given)]))
        for number, result in enumerate(chain([first], results)):
            if number == len(stems):
                stems.extend(run.begin([as_input(number, result)]))
            own = replace(result, path=None)  # The folder knows its file, if that still exists.
            yield Path(stems[number]), partial(run.save, stems[number], own)

    stems: list[str] = []
    request = Request(first.vocabulary, opacity=opacity)
    with Run(folder, request, [formats] if isinstance(formats, str) else formats, overwrite) as run:
        for _, outcome in write_behind(jobs(run)):
            if isinstance(outcome, InputError):
                raise outcome
    return stems
