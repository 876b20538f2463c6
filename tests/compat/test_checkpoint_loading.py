import pickle

import numpy as np
import pytest
import torch
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader

from hyro_mmseg import InputError


class Calls:
    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


def load(path):
    return CheckpointLoader.load_checkpoint(str(path), 'cpu')


def test_the_log_history_loads_and_nothing_stays_allowed(tmp_path):
    path = tmp_path / 'a.pth'
    torch.save({'loss': HistoryBuffer([1.0, 3.0], [1, 1]), 'best': np.float32(2)}, path)
    allowed = set(torch.serialization.get_safe_globals())
    checkpoint = load(path)
    assert checkpoint['loss'].statistics('mean') == checkpoint['best'] == 2
    assert set(torch.serialization.get_safe_globals()) == allowed
    with pytest.raises(pickle.UnpicklingError):
        torch.load(path)


def test_a_file_that_would_run_code_is_refused(tmp_path):
    trace = tmp_path / 'trace'
    torch.save({'x': Calls(open, str(trace), 'w')}, tmp_path / 'a.pth')
    with pytest.raises(InputError, match=r'a\.pth was refused.*open'):
        load(tmp_path / 'a.pth')
    assert not trace.exists()


@pytest.mark.parametrize(('owner', 'name'), [(HistoryBuffer, '__init__'), (np.ndarray, 'max')])
def test_getattr_serves_only_the_statistics(tmp_path, owner, name):
    torch.save(Calls(getattr, owner, name), tmp_path / 'a.pth')
    with pytest.raises(InputError, match=r'refused.*getattr'):
        load(tmp_path / 'a.pth')


@pytest.mark.parametrize('keep', [0, 3, 400])
def test_a_truncated_file_is_named(tmp_path, keep):
    path = tmp_path / 'a.pth'
    torch.save({'x': torch.zeros(100)}, path)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(InputError, match=r'a\.pth is damaged'):
        load(path)
