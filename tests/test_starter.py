"""The model that ships in the package."""

import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

from hyro_mmseg.checkpoints import ModelFile, find_model
from hyro_mmseg.checkpoints.model_file import plain
from tests.helpers import load_config, read_ids


def test_it_is_small_and_was_made_by_the_committed_config():
    path, config = find_model('starter'), load_config('hyro_starter')
    file = ModelFile.read(path)
    assert path.stat().st_size <= 5e6
    assert (file.model, file.test_pipeline) == (plain(config.model), plain(config.test_pipeline))
    assert {'aeroplane', 'zebra', 'chandelier'} <= set(file.trained_on)


def test_it_finds_the_person_and_the_flag_in_a_real_photo(tmp_path, monkeypatch):
    monkeypatch.delenv('HF_HUB_OFFLINE')
    photo = Path(matplotlib.get_data_path(), 'sample_data', 'grace_hopper.jpg')
    command = 'import sys, hyro_mmseg.cli as cli; sys.exit(cli.main())'
    arguments = ['predict', photo, '--classes', 'person', 'flag', 'wall', 'quasar', '--out', 'out']
    run = subprocess.run(
        [sys.executable, '-c', command, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    if 'Could not download' in run.stderr:
        pytest.skip('the towers are not in the cache, and the hub cannot be reached')
    assert run.returncode == 0, run.stderr
    assert "mislabelled: 'quasar'. " in run.stderr and 'Warning' not in run.stderr
    labels = read_ids(tmp_path / 'out' / 'grace_hopper.labels.png')
    face, uniform, stars, wall = labels[[200, 520, 100, 200], [260, 300, 50, 470]]
    assert (face, uniform, stars, wall) == (0, 0, 1, 2)
