"""Live video, from files and from streams that these tests serve on the loopback interface."""

import io
import socket
import sys
import threading
import time
from fractions import Fraction
from itertools import count, islice
from unittest import mock

import av
import numpy as np
import pytest

from hyro_mmseg import InputError, Predictor, label_live, label_video
from hyro_mmseg.cli import main
from hyro_mmseg.video import _live_source
from hyro_mmseg.video._live_source import LiveSource
from hyro_mmseg.video._overlay import OverlayStream
from hyro_mmseg.video.frames import Frame, open_frames
from hyro_mmseg.video.live import _LiveLabeller
from tests.video.test_video import CLASSES, pan, write

RATE, FIRST = 25, 60  # frames a second, and how many a new viewer gets at once
SCENE = pan(100)


class Broadcast:
    """Serves a pan as MPEG-TS to one viewer. After the first frames, it sends when told to."""

    def __init__(self):
        self._server = socket.create_server(('127.0.0.1', 0))
        self.url = f'tcp://127.0.0.1:{self._server.getsockname()[1]}'
        self.sent, self._viewer, self._encoded = 0, None, io.BytesIO()
        self._container = av.open(self._encoded, 'w', 'mpegts', {'flush_packets': '1'})
        self._stream = self._container.add_stream('libx264', RATE, {'tune': 'zerolatency'})
        self._stream.height, self._stream.width = SCENE[0].shape[:2]
        self._greeting = threading.Thread(target=self._greet, daemon=True)
        self._greeting.start()

    def send(self, frames):
        self._greeting.join()
        self._send(frames)

    def close(self):
        self._server.close()
        if self._viewer:
            self._viewer.close()

    def _greet(self):
        self._viewer, _ = self._server.accept()
        self._send(FIRST)

    def _send(self, frames):
        start = self._encoded.tell()
        for _ in range(frames):
            frame = av.VideoFrame.from_ndarray(SCENE[self.sent % len(SCENE)], format='rgb24')
            frame.pts, frame.time_base = self.sent, Fraction(1, RATE)
            self._container.mux(self._stream.encode(frame))
            self.sent += 1
        self._viewer.sendall(self._encoded.getvalue()[start:])


@pytest.fixture
def broadcast():
    broadcast = Broadcast()
    yield broadcast
    broadcast.close()


@pytest.fixture(scope='module')
def predictor(tiny_default):
    return Predictor(tiny_default)


@pytest.fixture
def live(tiny_default, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write('clip.mp4', pan(4))
    usual = ['--classes', *CLASSES, '--model', str(tiny_default)]
    return lambda source, out, *flags: main(['live', source, '--out', out, *flags, *usual])


def test_a_stream_that_outruns_the_model_is_followed_closely_until_ctrl_c(live, broadcast, capsys):
    sources, delays, times, add = [], [], [], OverlayStream.add

    def slowly(overlay, result, *timing):
        """Thirty more frames arrive for each one that is labelled."""
        if len(delays) == 8:
            assert len(list(open_frames('out.mp4').frames)) == 7  # as after a kill
            raise KeyboardInterrupt
        add(overlay, result, *timing)
        delays.append(broadcast.sent - round(result.time * RATE))
        times.append(result.time)
        broadcast.send(30)
        deadline = time.monotonic() + 60
        while sources[0].received < broadcast.sent - 2 and time.monotonic() < deadline:
            time.sleep(0.01)

    def opened(source):
        sources.append(LiveSource(source))
        return sources[0]

    with (
        mock.patch('hyro_mmseg.video.live.LiveSource', opened),
        mock.patch.object(OverlayStream, 'add', slowly),
    ):
        assert live(broadcast.url, 'out.mp4') == 0
    assert broadcast.sent == FIRST + 8 * 30
    assert max(delays[1:]) <= 3  # The decoder holds a frame until the next one starts.
    saved = [frame.time for frame in open_frames('out.mp4').frames]
    assert saved == pytest.approx([one - times[0] for one in times], abs=1e-3)
    assert 'Labelled 8 frames' in capsys.readouterr().err


def test_a_stream_that_falls_silent_is_reported_and_its_frames_are_kept(live, broadcast, capsys):
    with mock.patch.object(_live_source, '_PATIENCE', 2.0):
        assert live(broadcast.url, 'out.mp4') == 1
    assert f'{broadcast.url} broke off after' in capsys.readouterr().err
    assert list(open_frames('out.mp4').frames)


def test_a_file_plays_at_its_own_speed_to_its_last_frame(predictor, tmp_path):
    write(tmp_path / 'clip.mp4', pan(6))
    start, threads = time.monotonic(), threading.active_count()
    results = list(label_live(predictor, tmp_path / 'clip.mp4', CLASSES))
    assert results[-1].time == pytest.approx(0.5) and time.monotonic() - start >= 0.5
    assert threading.active_count() <= threads


def test_smoothing_uses_earlier_frames_and_waits_for_no_later_one(predictor):
    taken, vocabulary = count(), predictor.vocabulary(CLASSES)
    frames = (Frame(pixels, next(taken), 1) for pixels in SCENE)
    results = list(islice(_LiveLabeller(predictor, vocabulary, smoothing=0.9).label(frames), 4))
    assert next(taken) == 4
    alone = list(label_video(predictor, SCENE[:4], CLASSES, smoothing=0))
    assert (results[0].labels == alone[0].labels).mean() > 0.99
    # The last frame of a recording has only earlier ones, too.
    *_, last = label_video(predictor, SCENE[:4], CLASSES, smoothing=0.9)
    np.testing.assert_allclose(results[3].confidence, last.confidence, atol=1e-6)
    assert not np.allclose(results[3].confidence, alone[3].confidence, atol=1e-3)


def test_a_player_gets_only_video_on_stdout(live, tmp_path):
    with open(tmp_path / 'piped.ts', 'w') as pipe, mock.patch.object(sys, 'stdout', pipe):
        assert live('clip.mp4', '-') == 0
    assert (tmp_path / 'piped.ts').stat().st_size % 188 == 0  # whole packets, and no text
    assert list(open_frames('piped.ts').frames)


def test_a_word_that_no_frame_shows_is_reported_and_explained(live, tiny_default, capsys):
    # Two classes with the same prompts tie everywhere, so the second never wins.
    command = ['live', 'clip.mp4', '--out', 'out.mp4', '--model', str(tiny_default), '--literal']
    assert main([*command, '--no-refine', '--explain', '--classes', 'cat|dog', 'dog|cat']) == 0
    printed = capsys.readouterr()
    assert "warning: Not found in any frame: 'dog'." in printed.err
    assert 'cat, dog' in printed.err and not printed.out  # A player may be reading stdout.


def test_no_file_is_lost_or_left_empty(live, tmp_path, capsys):
    (tmp_path / 'mine.mp4').write_text('mine')
    for arguments, message in (
        (('clip.mp4', 'mine.mp4'), 'mine.mp4 exists'),
        (('clip.mp4', 'clip.mp4', '--overwrite'), 'clip.mp4 is the source'),
        (('clip.mp4', 'folder'), 'names an .mp4 file'),
        (('gone.mp4', 'mine.mp4', '--overwrite'), 'gone.mp4 is neither a file'),
        (('file://clip.mp4', 'new.mp4'), 'starts with one of http'),
    ):
        assert live(*arguments) == 1
        assert message in capsys.readouterr().err
    assert (tmp_path / 'mine.mp4').read_text() == 'mine' and not (tmp_path / 'new.mp4').exists()
    assert live('clip.mp4', 'mine.mp4', '--overwrite') == 0
    assert list(open_frames('mine.mp4').frames)


@pytest.mark.parametrize(
    ('system', 'source', 'address', 'driver', 'shown'),
    [
        ('linux', 'camera:2', '/dev/video2', 'v4l2', 'camera:2'),
        ('darwin', 'camera', '0', 'avfoundation', 'camera'),
        ('win32', 'camera:Desk cam', 'video=Desk cam', 'dshow', 'camera:Desk cam'),
        ('linux', 'rtsp://me:p@ss@cam.invalid/a?key=1', None, None, 'rtsp://cam.invalid/a'),
    ],
)
def test_a_source_that_does_not_open_is_named_without_its_secrets(
    system, source, address, driver, shown
):
    refusal = av.error.PermissionError(13, 'Permission denied', source)
    with (
        mock.patch('av.open', side_effect=refusal) as opening,
        mock.patch.object(sys, 'platform', system),
        pytest.raises(InputError) as caught,
    ):
        LiveSource(source)
    assert str(caught.value) == f'{shown} cannot be opened: Permission denied.'
    assert (*opening.call_args.args, opening.call_args.kwargs['format']) == (
        address or source,
        driver,
    )
