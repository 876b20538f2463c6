"""Going on with a video whose first frames are labelled already."""

from collections.abc import Iterator
from itertools import chain, islice

from hyro_mmseg.video.frames import Frame
from hyro_mmseg.video.labelling import FrameLabeller, FramePrediction

_RUN_UP = 20  # Frames that are labelled again, so that the next are smoothed as if never stopped.


def resumed(
    frames: Iterator[Frame], done: int, labeller: FrameLabeller, every: int
) -> Iterator[Frame | FramePrediction]:
    """Give the first ``done`` frames as they are, and a result for each of the others."""
    start = max(0, done - _RUN_UP) // every * every  # The model sees the frames that it would have.
    yield from islice(frames, start)
    run_up = []
    for frame in islice(frames, done - start):
        run_up.append(frame)
        yield frame
    if (following := next(frames, None)) is not None:
        yield from islice(labeller.label(chain(run_up, [following], frames)), len(run_up), None)
