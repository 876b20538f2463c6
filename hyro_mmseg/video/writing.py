"""Writing a video's results: an overlay that browsers play, and each frame's label map."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from hyro_mmseg._drawing import OPACITY
from hyro_mmseg._output.run import VIDEO_OVERLAY_SUFFIX
from hyro_mmseg.apis.output_folder import OutputFolder
from hyro_mmseg.video._overlay import write_video
from hyro_mmseg.video.labelling import FramePrediction

OVERLAY_SUFFIX = VIDEO_OVERLAY_SUFFIX


def save_video(
    results: Iterable[FramePrediction],
    out: OutputFolder,
    video: Path,
    name: Path,
    opacity: float = OPACITY,
) -> str:
    """Write ``STEM.overlay.mp4`` and ``STEM/000000.labels.png`` onwards, and return the stem.

    The overlay gets the sound of ``video``. If ``results`` fails or is interrupted, the frames
    before that are kept, in a whole video unless the folder has a finished one.
    """
    results = iter(results)
    first = next(results)
    output = out.open_video(video, name)
    write_video(chain([first], results), output, video, opacity)
    return output.stem
