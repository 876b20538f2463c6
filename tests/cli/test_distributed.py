"""The launch scripts, with two processes on the loopback interface."""

import json
import socket
from types import SimpleNamespace

import pytest
from torch.testing import assert_close

from hyro_mmseg import InputError
from hyro_mmseg.cli import main
from hyro_mmseg.mmseg_ext.engine.loops import TotalBatchTrainLoop
from hyro_mmseg.utils.pickles import load_from_local
from tests.helpers import ADAPTER, MAIN, log_of, run_process, tiny_run
from tests.processes import random_run, run_forked, run_pair

pytestmark = pytest.mark.slow


def launch(script, *arguments):
    with socket.socket() as probe:
        probe.bind(('127.0.0.1', 0))
        port = str(probe.getsockname()[1])
    return run_process('bash', f'tools/{script}', *arguments, PORT=port, CUDA_VISIBLE_DEVICES='')


def test_two_processes_train_and_score_as_one_does(tmp_path, data_root):
    # The last block's adapters and idle padding tokens are what DDP could find unused.
    config = tiny_run(tmp_path, data_root, ADAPTER, **{'model.decode_head.pad_to': 2})
    launch('dist_train.sh', config, 2)
    assert 'GPU number: 2' in log_of(tmp_path / 'work')

    checkpoint, results = str(tmp_path / 'work' / 'iter_2.pth'), tmp_path / 'work' / 'results.json'
    launch('dist_test.sh', config, checkpoint, 2)
    shared = json.loads(results.read_text())
    assert main(['test', config, checkpoint, '--work-dir', str(tmp_path)]) == 0
    assert shared == json.loads((tmp_path / 'results.json').read_text())
    assert shared['coco-stuff']['images'] == 3


@pytest.mark.parametrize(('launcher', 'steps'), [('pytorch', ['run', 'wait']), ('none', ['run'])])
def test_no_process_ends_before_all_have_finished(monkeypatch, launcher, steps):
    taken = []
    monkeypatch.setattr('hyro_mmseg.cli.train.run', lambda args: taken.append('run'))
    monkeypatch.setattr('mmengine.dist.barrier', lambda: taken.append('wait'))
    assert main(['train', MAIN, '--launcher', launcher]) == 0 and taken == steps


def test_a_batch_that_cannot_be_shared():
    with pytest.raises(InputError, match='batch of 4 cannot be shared among 3'):
        TotalBatchTrainLoop(SimpleNamespace(world_size=3), {'batch_size': 4}, max_iters=1)


@pytest.mark.parametrize(('loop', 'batch'), [('TotalBatchTrainLoop', 4), ('ResumableTrainLoop', 8)])
def test_the_learning_rate_is_scaled_by_the_images_that_a_step_really_takes(loop, batch, tmp_path):
    options = {'train_cfg.type': loop, 'train_cfg.accumulate': 2, 'train_cfg.max_iters': 1}
    options['optim_wrapper.optimizer.lr'] = 0.001
    config, work = random_run(
        tmp_path, auto_scale_lr=dict(enable=True, base_batch_size=2), **options
    )
    for ending in run_pair(['train', config]):
        ending.check()
    groups = load_from_local(work / 'iter_1.pth')['optimizer']['param_groups']
    assert {group['initial_lr'] for group in groups} == {0.001 * batch / 2}


def test_the_recipe_for_eight_gpus_trains_in_eight_processes_as_in_one(tmp_path):
    options = {'train_cfg.max_iters': 2, 'optim_wrapper.optimizer.eps': 1e-3}
    config, work = random_run(tmp_path, f'{MAIN}_8gpu', **options)
    for ending in run_pair(['train', config], count=8):
        ending.check()
    assert 'GPU number: 8' in log_of(work)
    run_forked(['train', config, '--work-dir', tmp_path / 'one']).check()
    eight, one = (load_from_local(folder / 'iter_2.pth') for folder in (work, tmp_path / 'one'))
    assert {group['initial_lr'] for group in eight['optimizer']['param_groups']} == {2e-4}
    assert_close(eight['state_dict'], one['state_dict'], rtol=0, atol=1e-6)
    assert_close(eight['optimizer']['state'], one['optimizer']['state'], rtol=1e-3, atol=1e-7)
