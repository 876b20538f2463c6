"""``hyro predict`` is killed at random moments, between corrections."""

import json
import os
import random
import signal
import sys
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from hyro_mmseg.cli import config_options, main
from hyro_mmseg.io.output.folder import OutputFolder
from hyro_mmseg.io.video.frames import open_frames
from tests.io.output.runs import coco_labels, correct, files_in, write_photo
from tests.videos import pan, write_video

pytestmark = pytest.mark.filterwarnings('ignore::UserWarning', 'ignore::DeprecationWarning')
COMMAND = [
    'predict',
    'photos',
    'clip.mp4',
    '--classes',
    'cat',
    'dog',
    '--out',
    'out',
    '--no-refine',
]
COMMAND += ['--background', '--every', '2', '--format', 'coco', 'cvat', 'yolo']


def run_killed(flags, moment):
    """Run the command in a child, which dies at that change to a file. Return its status."""
    if not (child := os.fork()):
        steps = count(1)

        def watch(event, arguments):
            writes = event == 'open' and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            is_change = writes or event in ('os.rename', 'os.remove', 'os.truncate')
            if is_change and 'lock' not in str(arguments[0]) and next(steps) == moment:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            signal.alarm(300)
            # The parent's pools of threads are not here, and PyAV keeps one for each thread.
            torch.set_num_threads(1)
            cv2.setNumThreads(0)
            warnings.simplefilter('ignore')
            sys.addaudithook(watch)
            assert ThreadPoolExecutor(1).submit(main, [*COMMAND, *flags]).result() == 0
            Path('steps').write_text(str(next(steps)))
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def check_that_each_file_opens():
    for path in (Path('out', name) for name in files_in()):
        if path.suffix in ('.png', '.jpg'):
            Image.open(path).load()
        elif path.suffix == '.json':
            json.loads(path.read_bytes())
        elif path.suffix == '.zip':
            assert zipfile.ZipFile(path).testzip() is None
        elif path.suffix == '.mp4':
            assert list(open_frames(path).frames)
        else:
            assert path.read_text()[-1:] in ('', '\n')


@pytest.mark.slow
def test_fifty_kills_lose_no_correction_and_leave_no_broken_file(predictor, monkeypatch):
    monkeypatch.setattr(config_options, 'open_predictor', lambda _: predictor)
    draw, corrections, kills = random.Random(0), {}, 0
    for number in range(5):
        write_photo(f'photos/{number}.png', number)
    write_video('clip.mp4', pan(2))
    assert main(COMMAND) == 0  # The children find everything imported.
    assert run_killed(['--threshold', '0.2'], 0) == 0
    steps = int(Path('steps').read_text())
    for turn in count():
        if (turn % 9 == 0 or turn == 1) and (photos := sorted(Path('photos').iterdir())[:3]):
            folder, photo = OutputFolder('out'), draw.choice(photos)
            entry = folder.entry(folder.add({photo: Path(photo.name)})[photo])
            corrections[entry.record.content] = correct(entry.labels, turn % 2)
        if turn % 3 == 0:
            draw.choice(sorted(Path('photos').iterdir())).rename(f'photos/{turn % 5}-{turn}.png')
        flags = ['--threshold', f'0.{draw.randrange(3, 7)}', *['--skip-done'] * (turn % 4 == 0)]
        status = run_killed(flags, draw.randrange(1, steps))
        assert status in (0, -signal.SIGKILL)
        check_that_each_file_opens()
        folder = OutputFolder('out')
        entries = {
            entry.record.content: entry for entry in folder.entries() if not entry.record.video
        }
        assert len(entries) == 5 and all(entry.labels for entry in folder.entries())
        assert {e.record.content for e in folder.entries() if e.corrected} == set(corrections)
        for content, labels in corrections.items():
            np.testing.assert_array_equal(np.array(Image.open(entries[content].labels)), labels)
        if (kills := kills + bool(status)) == 50:
            break
    assert main(COMMAND) == 0
    exported = coco_labels()
    assert len(exported) == 7 and not list(Path('out/.hyro').glob('drafts-*'))
    for entry in OutputFolder('out').entries():
        if entry.corrected:
            np.testing.assert_array_equal(exported[entry.name], corrections[entry.record.content])
