"""The steps from a video's frames to their predictions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hyro_mmseg.apis.classes import Classes
from hyro_mmseg.apis.prediction import Prediction
from hyro_mmseg.apis.predictor import EncodedPhoto, Predictor
from hyro_mmseg.errors import InputError
from hyro_mmseg.models.segmentors.inference import class_scores, label_class_scores
from hyro_mmseg.models.segmentors.labelling import ScoreMaps
from hyro_mmseg.video.frames import FPS, Frame, Video, open_frames
from hyro_mmseg.video.motion import Motion, carry
from hyro_mmseg.vocabulary import Vocabulary

SMOOTHING = 0.8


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
        smoothing: The weight that earlier scores keep from one frame to the next. With 0, each
            frame that the model sees stands alone.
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
        motion, maps = Motion(), torch.empty(0)
        age, weight = 0, 0.0  # frames since the model last ran; the total weight of the maps
        for frame in frames:
            if (grid := motion.step(frame.pixels)) is None:
                maps, age, weight = self._scores(frame), 0, 1.0
            else:
                maps, age, weight = carry(maps, grid), age + 1, weight * self._smoothing
            if age == self._every:
                age, weight = 0, weight + 1
                maps = maps.lerp(self._scores(frame), 1 / weight)
            yield self._prediction(frame, maps)

    @torch.no_grad()
    def _scores(self, frame: Frame) -> Tensor:
        """A small map for each class, ``(K, h, w)``."""
        (features,) = self._predictor.encode(frame.pixels).features.values()
        by_prompt = self._predictor.model.score_maps(
            features, self._vocabulary, self._protocol, self._templates
        )
        classes, some = class_scores(by_prompt, self._protocol)
        maps = some.new_zeros(len(self._vocabulary), *some.shape[1:])
        maps[classes] = some
        return maps

    def _prediction(self, frame: Frame, maps: Tensor) -> FramePrediction:
        photo = EncodedPhoto(frame.pixels, frame.path, self._protocol, {}, self._predictor.model)
        scores = ScoreMaps(list(range(len(maps))), maps)
        size = frame.pixels.shape[:2]
        result = label_class_scores(scores, photo.tensor, self._vocabulary, self._protocol, size)
        still = photo.labelled(result, self._vocabulary, self._threshold)
        return FramePrediction(**vars(still), time=frame.time, duration=frame.duration)
