"""Reading the frames of a video file, of a folder, or of pictures in memory."""

import os
import re
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from hyro_mmseg.apis.photos import Photo, local_path, photos_in, to_pixels
from hyro_mmseg.errors import InputError, needing_extra, reason
from hyro_mmseg.limits import check_image_size

VIDEO_SUFFIXES = (
    '.mp4', '.m4v', '.mov', '.mkv', '.webm', '.avi', '.wmv', '.flv', '.mpg', '.mpeg', '.ts',
    '.mts', '.m2ts', '.3gp', '.ogv',
)  # fmt: skip
FPS = 25.0
# Only containers that hold their own frames. A playlist would have FFmpeg open other files.
_CONTAINERS = 'mov,matroska,avi,asf,flv,mpeg,mpegts,mpegvideo,ogg,gif,apng,h264,hevc,yuv4mpegpipe'
_MISSING = 0.5  # Seconds by which the frames may fall short of the stated length.

Video = str | os.PathLike | Iterable[Photo]


class Frame(NamedTuple):
    """Upright RGB ``pixels``, and the seconds from the start at which and for which they show."""

    pixels: np.ndarray
    time: float
    duration: float
    path: Path | None = None


class Frames(NamedTuple):
    """``total`` is how many there should be, if that is known."""

    frames: Iterator[Frame]
    total: int | None


def is_video(path: Path) -> bool:
    """Whether a file is a video by its suffix, or an animated GIF."""
    if path.suffix.lower() != '.gif':
        return path.suffix.lower() in VIDEO_SUFFIXES
    try:
        with Image.open(path) as picture:
            return getattr(picture, 'is_animated', False)
    except (OSError, ValueError, IndexError, Image.DecompressionBombError):
        return False  # Reading it as a photo says what is wrong.


def open_frames(video: Video, fps: float = FPS) -> Frames:
    """Read a file, a folder of numbered pictures, or any pictures. The last two show at ``fps``."""
    if not 0 < fps <= 1000:
        raise InputError(f'fps is above 0 and at most 1000, not {fps}.')
    if isinstance(video, str | os.PathLike):
        if not (path := local_path(video)).is_dir():
            return _open_file(path)
        video = sorted(photos_in(path), key=in_counting_order)
    return Frames(_of_pictures(video, fps), len(video) if isinstance(video, list) else None)


def in_counting_order(path: Path) -> list:
    """A key by which ``9.png`` comes before ``10.png``."""
    parts = re.split(r'([0-9]+)', path.as_posix())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _of_pictures(pictures: Iterable[Photo], fps: float) -> Iterator[Frame]:
    for index, picture in enumerate(pictures):
        path = local_path(picture) if isinstance(picture, str | os.PathLike) else None
        yield Frame(to_pixels(picture), index / fps, 1 / fps, path)


def _open_file(path: Path) -> Frames:
    with needing_extra('video', 'Reading a video'):
        import av

    try:
        container = av.open(str(path.absolute()), options={'format_whitelist': _CONTAINERS})
    except av.FFmpegError as error:
        raise InputError(f'{path} cannot be read as a video: {error.strerror}.') from error
    stream = container.streams.best('video')
    if stream is None or stream.codec_context is None:
        container.close()
        raise InputError(f'{path} holds no video that can be decoded.')
    return Frames(_decode(container, stream, path), stream.frames or None)


def _decode(container: Any, stream: Any, path: Path) -> Iterator[Frame]:
    import av

    usual = 1 / float(stream.guessed_rate or stream.average_rate or FPS)
    start, end, count, cause = None, 0.0, 0, ''
    with container:
        stated = _stated_length(container, stream)
        aspect = stream.sample_aspect_ratio or Fraction(1)
        try:
            for frame in container.decode(stream):
                start = frame.time if start is None else start
                time = end if frame.time is None or start is None else frame.time - start
                duration = float(frame.duration * frame.time_base) if frame.duration else usual
                yield Frame(_upright(frame, aspect, path), time, duration)
                end, count = time + duration, count + 1
        except av.FFmpegError as error:
            cause = f': {error.strerror or reason(error)}'
        size = path.stat().st_size
        beyond = any(entry.pos + entry.size > size for entry in stream.index_entries)
    if cause or beyond or not count or end < stated - max(_MISSING, 2 * usual):
        raise InputError(
            f'{path} is cut short or damaged after {count:,} frames, at {end:.2f} s{cause}.'
        )


def _stated_length(container: Any, stream: Any) -> float:
    """In seconds, or 0. The container's own may be that of a longer sound track."""
    if stream.duration:
        return float(stream.duration * stream.time_base)
    if clock := re.fullmatch(r'(\d+):(\d+):(\d+\.?\d*)', stream.metadata.get('DURATION', '')):
        ends = 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3])  # as Matroska has it
        return ends - float((stream.start_time or 0) * stream.time_base)
    return 0.0


def _upright(frame: Any, aspect: Fraction, path: Path) -> np.ndarray:
    """As a player shows it: with square pixels, and turned as the camera was held."""
    width = round(frame.width * aspect)
    check_image_size(width, frame.height, path)
    has_alpha = any(component.is_alpha for component in frame.format.components)
    pixels = frame.to_ndarray(width=width, format='rgba' if has_alpha else 'rgb24')
    return to_pixels(np.rot90(pixels, round(frame.rotation / 90)))
