"""Writing a video's results: an overlay that browsers play, and each frame's label map."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

from PIL import Image

from hyro_mmseg import atomic
from hyro_mmseg.apis.drawing import OPACITY, draw_overlay
from hyro_mmseg.apis.output_folder import OutputFolder
from hyro_mmseg.errors import InputError, needing_extra
from hyro_mmseg.video.labelling import FramePrediction

OVERLAY_SUFFIX = '.overlay.mp4'
_TICK = Fraction(1, 90_000)  # All the usual rates are whole numbers of these.
_MOST_NAMED = 32  # Up to this many classes, the legend lists them all and so stands still.


def save_video(
    results: Iterable[FramePrediction],
    out: OutputFolder,
    video: Path,
    name: Path,
    opacity: float = OPACITY,
) -> str:
    """Write ``STEM.overlay.mp4`` and ``STEM/000000.labels.png`` onwards, and return the stem.

    If ``results`` fails or is interrupted, the frames before that are kept, in a whole video.
    """
    with needing_extra('video', 'Writing a video'):
        import av

    results = iter(results)
    result: FramePrediction | None = next(results)
    stem, stopped = out.take_stem(video, name), None
    with (
        atomic.writing(out.path / f'{stem}{OVERLAY_SUFFIX}') as draft,
        av.open(str(draft.absolute()), 'w', 'mp4', {'movflags': 'faststart'}) as container,
    ):
        overlays, number = _OverlayStream(container, opacity), 0
        try:
            while result is not None:
                out.save_frame(result, video, stem, number)
                overlays.add(result)
                result, number = next(results, None), number + 1
        except (InputError, KeyboardInterrupt) as error:
            if not overlays.started:
                raise
            stopped = error
        overlays.close()
    if isinstance(stopped, InputError):
        raise InputError(f'{stopped} The first {number:,} frames are saved.') from stopped.__cause__
    if stopped:
        raise stopped
    return stem


class _OverlayStream:
    """H.264 in 4:2:0, with each frame at its own time. That needs even sides, so it is padded."""

    def __init__(self, container: Any, opacity: float) -> None:
        self._container, self._opacity = container, opacity
        self._stream: Any = None
        self._durations: dict[int, int] = {}
        self._tick = -1

    @property
    def started(self) -> bool:
        return self._stream is not None

    def add(self, result: FramePrediction) -> None:
        import av

        vocabulary = result.vocabulary
        named = [index for index in range(len(vocabulary)) if index != vocabulary.background]
        fixed = named if len(named) <= _MOST_NAMED else None
        overlay = draw_overlay(result.image, result.labels, vocabulary, self._opacity, fixed)
        if self._stream is None:
            room = 0 if fixed else result.labels.shape[1] // 4  # for a legend that may grow
            self._start(overlay.width + room, overlay.height, result.duration)
        canvas = Image.new('RGB', (self._stream.width, self._stream.height), 'white')
        overlay.thumbnail(canvas.size)
        canvas.paste(overlay)
        frame = av.VideoFrame.from_image(canvas)
        self._tick = frame.pts = max(self._tick + 1, round(result.time / _TICK))
        frame.time_base = _TICK
        self._durations[self._tick] = max(1, round(result.duration / _TICK))
        self._write(frame)

    def close(self) -> None:
        self._write(None)

    def _start(self, width: int, height: int, duration: float) -> None:
        rate = Fraction(1 / duration).limit_denominator(1001)
        # Without B-frames, frames are stored in their own order and keep uneven times.
        options = {'crf': '20', 'preset': 'veryfast', 'bf': '0', 'colorspace': 'smpte170m'}
        self._stream = stream = self._container.add_stream('libx264', rate, options)
        stream.width, stream.height = width + width % 2, height + height % 2
        stream.pix_fmt = 'yuv420p'
        stream.time_base = stream.codec_context.time_base = _TICK

    def _write(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts)
            self._container.mux(packet)
