"""The steps from a video's frames to their predictions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import torch

from hyro_mmseg._inference.labelling import check_threshold, label_pixels, to_prediction
from hyro_mmseg._inference.maps import ScoreMaps, drop_losing_classes, shrink_to_fit
from hyro_mmseg._inference.pipeline import label_features
from hyro_mmseg._objects.things import Objects, things_of
from hyro_mmseg._prediction import Prediction
from hyro_mmseg._words.classes import Classes
from hyro_mmseg._words.query import embed
from hyro_mmseg.apis.predictor import Predictor
from hyro_mmseg.errors import InputError
from hyro_mmseg.video._tracking import Tracker
from hyro_mmseg.video.frames import FPS, Frame, Video, open_frames
from hyro_mmseg.video.motion import Motion
from hyro_mmseg.video.smoothing import LEAST_SCORE, Step, smoothed
from hyro_mmseg.vocabulary import Vocabulary

SMOOTHING = 0.7
_CARRIED_SIDE = 640  # the longest side of the maps that are carried between frames


@dataclass(frozen=True, eq=False)
class FramePrediction(Prediction):
    """A :class:`Prediction`, and the seconds from the start at which and for which it shows."""

    time: float = 0.0
    duration: float = 0.0


def label_video(
    predictor: Predictor,
    video: Video,
    classes: Classes | None = None,
    *,
    every: int = 1,
    smoothing: float = SMOOTHING,
    fps: float = FPS,
    background: bool = False,
    templates: str | Sequence[str] | None = None,
    threshold: float | None = None,
    refine: bool | None = None,
    tile: int | None = None,
    objects: Objects = False,
) -> Iterator[FramePrediction]:
    """Label each frame in turn. A damaged file raises ``InputError`` after its last good frame.

    Args:
        video: A video file, an animated GIF, a folder of frames, or any iterable of pictures.
        every: Run the model on every such frame, and at each cut. The others get carried scores.
        smoothing: The weight that scores keep from one frame to its neighbour. With 0, each
            frame that the model sees stands alone; otherwise results come up to 20 frames late.
        fps: Of frames that bring no times.
        objects: Split every frame into objects. Each keeps its ``track_id`` from frame to frame.

    The other arguments are those of :class:`Predictor`'s call.
    """
    vocabulary = predictor.vocabulary(classes, background or threshold is not None, templates)
    labeller = FrameLabeller(
        predictor, vocabulary, every, smoothing, templates, threshold, refine, tile, objects
    )
    return labeller.label(open_frames(video, fps).frames)


class FrameLabeller:
    """:func:`label_video` for frames that are already open. Its options are checked at once."""

    def __init__(
        self,
        predictor: Predictor,
        vocabulary: Vocabulary,
        every: int = 1,
        smoothing: float = SMOOTHING,
        templates: str | Sequence[str] | None = None,
        threshold: float | None = None,
        refine: bool | None = None,
        tile: int | None = None,
        objects: Objects = False,
    ) -> None:
        if not isinstance(every, int) or every < 1:
            raise InputError(f'every is a count of frames from 1, not {every!r}.')
        if not 0 <= smoothing < 1:
            raise InputError(f'smoothing is at least 0 and below 1, not {smoothing}.')
        check_threshold(threshold, vocabulary)
        things_of(vocabulary, objects)  # A bad name is refused before any frame.
        self.objects = objects
        self._protocol = predictor.protocol(scores=True, refine=refine, tile=tile)
        with torch.no_grad():
            self._query = embed(predictor.model, vocabulary, templates)
        self._predictor, self._every, self._smoothing = predictor, every, smoothing
        self._threshold, self._tile = threshold, tile

    def label(
        self, frames: Iterable[Frame], *, run_up: int = 0, tracker: Tracker | None = None
    ) -> Iterator[FramePrediction]:
        """Label the frames in turn. Without smoothing, or alone, a frame is labelled as a photo.

        Args:
            run_up: This many frames at the start only serve to smooth the rest, and get no result.
            tracker: One that has followed the objects up to the first result.
        """
        tracker = tracker or Tracker()
        for result in islice(self._label_maps(frames), run_up, None):
            if self.objects:
                split = self._predictor.find_objects(result, self.objects, self._protocol.tile_side)
                followed = tracker.step(result.image, split.objects or (), result.time)
                yield replace(result, labels=split.labels, objects=followed, things=split.things)
            else:
                yield result

    def _label_maps(self, frames: Iterable[Frame]) -> Iterator[FramePrediction]:
        frames = iter(frames)
        first = list(islice(frames, 1))
        try:
            second = list(islice(frames, 1))
        except InputError:  # The frame before a damaged one is still good.
            yield from map(self._label_alone, first)
            raise
        frames = chain(first, second, frames)
        if not second or (self._every == 1 and not self._smoothing):
            yield from map(self._label_alone, frames)
        else:
            for frame, scores in smoothed(self._steps(frames, Motion()), self._smoothing):
                yield self._label_from(frame, scores)

    def _label_alone(self, frame: Frame) -> FramePrediction:
        still = self._predictor.predict(
            frame.pixels,
            self._query,
            threshold=self._threshold,
            refine=self._protocol.refine,
            tile=self._tile,
        )
        return _at_its_time(replace(still, path=frame.path), frame)

    def _label_from(self, frame: Frame, scores: ScoreMaps) -> FramePrediction:
        vocabulary = self._query.vocabulary
        result = label_pixels(scores, len(vocabulary), frame.pixels.shape[:2])
        still = to_prediction(result, frame.pixels, vocabulary, frame.path, self._threshold)
        return _at_its_time(still, frame)

    def _steps(self, frames: Iterable[Frame], motion: Motion) -> Iterator[Step]:
        age, size = 0, None  # age: frames since the model last ran
        for frame in frames:
            link = motion.step(frame.pixels)
            if frame.pixels.shape != size:
                link, size = None, frame.pixels.shape
            age = 0 if link is None else (age + 1) % self._every
            yield Step(frame, link, None if age else self._scores(frame))

    @torch.no_grad()
    def _scores(self, frame: Frame) -> ScoreMaps:
        """Score a frame as a photo, and keep the maps of the classes that it may show."""
        photo = self._predictor.encode(frame.pixels, tile=self._tile)
        size = shrink_to_fit(frame.pixels.shape[:2], _CARRIED_SIDE)
        _, _, maps = label_features(
            self._predictor.model,
            photo.features.values(),
            photo.tensor,
            self._query,
            self._protocol,
            size,
        )
        assert maps is not None
        return drop_losing_classes(ScoreMaps(list(range(len(maps))), maps), LEAST_SCORE)


def _at_its_time(still: Prediction, frame: Frame) -> FramePrediction:
    return FramePrediction(**vars(still), time=frame.time, duration=frame.duration)
