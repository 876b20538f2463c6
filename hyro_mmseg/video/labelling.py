"""The steps from a video's frames to their predictions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from hyro_mmseg._prediction import Prediction
from hyro_mmseg.apis.classes import Classes
from hyro_mmseg.apis.predictor import EncodedPhoto, Predictor
from hyro_mmseg.errors import InputError
from hyro_mmseg.models.segmentors.edges import refine_edges
from hyro_mmseg.models.segmentors.inference import class_scores
from hyro_mmseg.models.segmentors.labelling import (
    ScoreMaps,
    contenders,
    fitted,
    label_pixels,
    resize,
)
from hyro_mmseg.video.frames import FPS, Frame, Video, open_frames
from hyro_mmseg.video.motion import Motion
from hyro_mmseg.video.smoothing import LEAST_SCORE, Step, smoothed
from hyro_mmseg.vocabulary import Vocabulary

SMOOTHING = 0.7
_CARRIED_SIDE = 640  # the longest side of refined maps that are carried between frames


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
) -> Iterator[FramePrediction]:
    """Label each frame in turn. A damaged file raises ``InputError`` after its last good frame.

    Args:
        video: A video file, an animated GIF, a folder of frames, or any iterable of pictures.
        every: Run the model on every such frame, and at each cut. The others get carried scores.
        smoothing: The weight that scores keep from one frame to its neighbour. With 0, each
            frame that the model sees stands alone; otherwise results come up to 20 frames late.
        fps: Of frames that bring no times.

    The other arguments are those of :class:`Predictor`'s call.
    """
    vocabulary = predictor.vocabulary(classes, background or threshold is not None, templates)
    labeller = FrameLabeller(predictor, vocabulary, every, smoothing, templates, threshold, refine)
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
    ) -> None:
        if not isinstance(every, int) or every < 1:
            raise InputError(f'every is a count of frames from 1, not {every!r}.')
        if not 0 <= smoothing < 1:
            raise InputError(f'smoothing is at least 0 and below 1, not {smoothing}.')
        self._protocol = predictor.protocol(refine=refine, threshold=threshold)
        if self._protocol.mode == 'slide':
            raise InputError('A video cannot be labelled in tiles. Label its frames as photos.')
        self._predictor, self._vocabulary, self._templates = predictor, vocabulary, templates
        self._every, self._smoothing, self._threshold = every, smoothing, threshold

    def label(self, frames: Iterable[Frame]) -> Iterator[FramePrediction]:
        if self._every == 1 and not self._smoothing:
            scored: Iterable = ((frame, self._scores(frame, None)) for frame in frames)
        else:
            scored = smoothed(self._steps(frames), self._smoothing)
        return (self._prediction(frame, scores) for frame, scores in scored)

    def _steps(self, frames: Iterable[Frame]) -> Iterator[Step]:
        motion, age, size = Motion(), 0, None  # age: frames since the model last ran
        for frame in frames:
            link = motion.step(frame.pixels)
            if frame.pixels.shape != size:
                link, size = None, frame.pixels.shape
            age = 0 if link is None else (age + 1) % self._every
            yield Step(frame, link, None if age else self._scores(frame, _CARRIED_SIDE))

    @torch.no_grad()
    def _scores(self, frame: Frame, longest_side: int | None) -> ScoreMaps:
        """The maps of the classes that a frame may show, refined if the protocol says so."""
        photo = self._predictor.encode(frame.pixels)
        (features,) = photo.features.values()
        by_prompt = self._predictor.model.score_maps(
            features, self._vocabulary, self._protocol, self._templates
        )
        scores = contenders(class_scores(by_prompt, self._protocol), LEAST_SCORE)
        size = frame.pixels.shape[:2]
        size = fitted(size, longest_side or max(size))
        if self._protocol.refine:
            guide = F.interpolate(photo.tensor[None], size, mode='bilinear', antialias=True)[0]
            scores = refine_edges(scores, guide)
        # Refining stops early for one map or very many, and all must be of one size.
        same = self._protocol.refine and longest_side
        return ScoreMaps(scores.classes, resize(scores.maps, size)) if same else scores

    def _prediction(self, frame: Frame, scores: ScoreMaps) -> FramePrediction:
        photo = EncodedPhoto(frame.pixels, frame.path, self._protocol, {}, self._predictor.model)
        result = label_pixels([scores], self._vocabulary, frame.pixels.shape[:2])
        still = photo.labelled(result, self._vocabulary, self._threshold)
        return FramePrediction(**vars(still), time=frame.time, duration=frame.duration)
