"""Reading a camera or a stream in a thread, and keeping only its newest frame."""

import re
import sys
import threading
import time
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from hyro_mmseg._photos import local_path
from hyro_mmseg.errors import InputError, needing_extra
from hyro_mmseg.video._decoding import FPS, open_video_stream, with_times
from hyro_mmseg.video._display import displayed_pixels
from hyro_mmseg.video.frames import Frame

_SCHEMES = ('http', 'https', 'rtmp', 'rtmps', 'rtp', 'rtsp', 'rtsps', 'srt', 'tcp', 'udp')
_PATIENCE = 10.0  # seconds without data, after which a source counts as lost
_PROBING = {'analyzeduration': '1000000'}  # In microseconds. FFmpeg would wait for up to five.


class LiveSource:
    """A video that does not wait. Frames that arrive while the caller is busy are dropped.

    Args:
        source: ``'camera'``, ``'camera:1'`` or, on Windows, ``'camera:NAME'``; a stream's URL; or
            a video file, which plays at its own speed.

    Attributes:
        name: The source for messages, without any password or token in its URL.
        received: How many frames have arrived so far.
    """

    def __init__(self, source: str) -> None:
        self.name = re.sub(r'(?<=://)[^/]*@|\?.*', '', source) if '://' in source else source
        self.received = 0
        self._stream = _open(source, self.name)
        self._aspect = self._stream.sample_aspect_ratio or Fraction(1)
        self._changed, self._closing = threading.Condition(), threading.Event()
        self._newest: tuple[Any, float, float] | None = None
        self._ended = False
        self._error: Exception | None = None

    def frames(self) -> Iterator[Frame]:
        """Give the newest frame each time. A source that breaks off raises ``InputError``."""
        reader = threading.Thread(target=self._read, daemon=True)
        reader.start()
        try:
            while newest := self._take():
                frame, start, duration = newest
                yield Frame(displayed_pixels(frame, self._aspect, self.name), start, duration)
        finally:
            self._closing.set()
            reader.join(1)  # If it is waiting for data, it ends when that comes or times out.
        if self._error:
            cause = getattr(self._error, 'strerror', None) or self._error
            raise InputError(
                f'{self.name} broke off after {self.received:,} frames: {cause}.'
            ) from self._error
        if not self.received:
            raise InputError(f'{self.name} ended before its first frame.')

    def _take(self) -> tuple[Any, float, float] | None:
        with self._changed:
            while not (self._newest or self._ended):
                self._changed.wait(0.2)  # On Windows, Ctrl-C cannot interrupt an endless wait.
            newest, self._newest = self._newest, None
        return newest

    def _read(self) -> None:
        stream, started = self._stream, None
        try:
            with stream.container:
                is_recording = bool(stream.container.duration)  # It could be read at any speed.
                usual = 1 / float(stream.guessed_rate or stream.average_rate or FPS)
                for frame, start, duration in with_times(_decodable(stream), stream, usual):
                    started = started or time.monotonic()
                    if self._closing.wait(is_recording * (started + start - time.monotonic())):
                        return
                    with self._changed:
                        self._newest = frame, start, duration
                        self.received += 1
                        self._changed.notify()
        except Exception as error:  # The caller's thread raises it.
            self._error = error
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify()


def _decodable(stream: Any) -> Iterator[Any]:
    """Decode a stream, and pass over damaged packets: a network loses some, and it recovers."""
    import av

    for packet in stream.container.demux(stream):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            continue


def _open(source: str, name: str) -> Any:
    """Open a source's video stream. The caller closes its ``container``."""
    with needing_extra('video', 'Live video'):
        import av

    kind, _, which = source.partition(':')
    if kind == 'camera':
        address, driver, options = _camera(which)
    elif not which.startswith('//'):
        if not local_path(source).is_file():
            raise InputError(f'{source} is neither a file, a URL such as rtsp://..., nor "camera".')
        return open_video_stream(local_path(source))
    elif kind in _SCHEMES:
        address, driver, options = source, None, {}
    else:
        raise InputError(f"A stream's URL starts with one of {', '.join(_SCHEMES)}, not {kind}.")
    try:
        container = av.open(
            address,
            format=driver,
            options={**_PROBING, **options},
            timeout=_PATIENCE,
            metadata_errors='replace',
        )
    except av.ExitError:
        raise InputError(f'{name} sent no video for {_PATIENCE:g} seconds.') from None
    except (av.FFmpegError, ValueError) as error:  # Its text has the whole URL.
        cause = getattr(error, 'strerror', None) or error
        raise InputError(f'{name} cannot be opened: {cause}.') from None
    if (stream := container.streams.best('video')) is None or not stream.codec_context:
        container.close()
        raise InputError(f'{name} holds no video that can be decoded.')
    return stream


def _camera(which: str) -> tuple[str, str, dict[str, str]]:
    """A camera's address on this system, with FFmpeg's driver for it and that driver's options."""
    if sys.platform == 'win32':
        if not which:
            raise InputError('Name the camera as Device Manager does: "camera:Integrated Webcam".')
        return f'video={which}', 'dshow', {}
    if sys.platform == 'darwin':
        return which or '0', 'avfoundation', {'framerate': '30'}  # Few offer its default, 29.97.
    if which and not which.isdecimal():
        raise InputError(f'A camera has a number, as in camera:1, not {which!r}.')
    return f'/dev/video{which or 0}', 'v4l2', {}
