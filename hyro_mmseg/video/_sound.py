"""Carrying a video's sound into its overlay."""

import warnings
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

from hyro_mmseg.errors import reason
from hyro_mmseg.video._decoding import first_frame_time, is_join, open_container

_COPIED = ('aac', 'mp3')  # Browsers play these from MP4. Other sound is converted to AAC.
_RATE = 48_000
_LEAD_IN = 0.1  # Seconds before the first frame that are kept, since a decoder needs them.


class Sound:
    """The main sound track of ``source``, if it has one, as a stream of an MP4 ``container``."""

    def __init__(self, source: Path, container: Any) -> None:
        self._path, self._container = source, container
        self._file = open_container(source)
        self._packets: Iterator[Any] = iter(())
        self._time = float('-inf')
        track = self._file.streams.best('audio')
        if track is None:
            return
        if track.codec_context is None or not track.codec_context.sample_rate:
            warnings.warn(
                f'The sound of {source} cannot be decoded, and is left out.', stacklevel=1
            )
        elif track.codec_context.codec.canonical_name in _COPIED:
            self._stream = container.add_stream_from_template(track)
            self._packets = self._timed(track)
        else:
            self._stream = container.add_stream('aac', _RATE, layout='stereo')
            self._packets = self._converted(self._timed(track))

    def copy_until(self, seconds: float) -> None:
        """Write the sound up to that time, so that it lies beside its frames in the file."""
        import av

        try:
            while self._time < seconds and (packet := next(self._packets, None)) is not None:
                self._time = float(packet.pts * packet.time_base)
                packet.stream = self._stream
                self._container.mux(packet)
        except av.FFmpegError as error:
            if isinstance(error, OSError):
                raise
            self._packets = iter(())
            warnings.warn(
                f'The sound of {self._path} stops at {max(0, self._time):.1f} s: {reason(error)}.',
                stacklevel=1,
            )

    def close(self) -> None:
        self._file.close()

    def _timed(self, track: Any) -> Iterator[Any]:
        """The track's packets, with times that start at the first frame and only rise."""
        shift = -round(first_frame_time(self._path) / track.time_base)
        last, end = None, 0
        for packet in self._file.demux(track):
            if not packet.size:
                continue
            start = end if packet.pts is None else packet.pts + shift
            if last is not None and is_join((start - last) * track.time_base, track):
                shift, start = shift + end - start, end
            packet.pts = packet.dts = last = start
            end = start + (packet.duration or 1)
            if start * track.time_base >= -_LEAD_IN:
                yield packet

    def _converted(self, packets: Iterator[Any]) -> Iterator[Any]:
        samples = None
        for packet in packets:
            for frame in packet.decode():
                if samples is None:
                    samples = round(packet.pts * packet.time_base * frame.sample_rate)
                frame.pts, frame.time_base = samples, Fraction(1, frame.sample_rate)
                samples += frame.samples
                yield from self._stream.encode(frame)
        yield from self._stream.encode(None)
