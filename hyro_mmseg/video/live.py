"""Labelling a camera or a stream as it plays."""

import os
from collections.abc import Iterable, Iterator, Sequence

from hyro_mmseg._words.classes import Classes
from hyro_mmseg.apis.predictor import Predictor
from hyro_mmseg.video._live_source import LiveSource
from hyro_mmseg.video.frames import Frame
from hyro_mmseg.video.labelling import FrameLabeller, FramePrediction
from hyro_mmseg.video.motion import Motion
from hyro_mmseg.video.smoothing import smoothed_so_far

LIVE_SMOOTHING = 0.5


def label_live(
    predictor: Predictor,
    source: str | os.PathLike,
    classes: Classes | None = None,
    *,
    smoothing: float = LIVE_SMOOTHING,
    background: bool = False,
    templates: str | Sequence[str] | None = None,
    threshold: float | None = None,
    refine: bool | None = None,
) -> Iterator[FramePrediction]:
    """Label the newest frame each time that a result is asked for, and drop the frames between.

    Args:
        source: ``'camera'``, ``'camera:1'`` or, on Windows, ``'camera:NAME'``; a stream's URL; or
            a video file, which plays at its own speed.
        smoothing: The weight that scores keep from one labelled frame to the next.

    The other arguments are those of :class:`Predictor`'s call.
    """
    vocabulary = predictor.vocabulary(classes, background or threshold is not None, templates)
    labeller = _LiveLabeller(predictor, vocabulary, 1, smoothing, templates, threshold, refine)
    return labeller.label(LiveSource(os.fspath(source)).frames())


class _LiveLabeller(FrameLabeller):
    """Gives each frame's result before it takes the next frame."""

    def _label_maps(self, frames: Iterable[Frame]) -> Iterator[FramePrediction]:
        if not self._smoothing:
            yield from map(self._label_alone, frames)
            return
        steps = self._steps(frames, Motion(one_way=True))
        for frame, scores in smoothed_so_far(steps, self._smoothing):
            yield self._label_from(frame, scores)
