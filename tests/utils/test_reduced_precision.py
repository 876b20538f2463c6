import json
from unittest import mock

import numpy as np
import pytest
import torch

from hyro_mmseg import InputError, Predictor
from hyro_mmseg.cli import main
from hyro_mmseg.results.instance import Instance
from hyro_mmseg.utils import precision
from tests.helpers import ADAPTER, log_of, noise_photo, tiny_file

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings('ignore:This CPU has no')]
CLASSES = ['cat', 'dog', 'sky']


@pytest.mark.parametrize('name', ['bfloat16', 'float16'])
@pytest.mark.parametrize('kind', ['siglip', 'clip'])
def test_scores_stay_close_and_the_geometry_in_float32(kind, name, tiny_default, tmp_path):
    model = tiny_default if kind == 'siglip' else tiny_file(tmp_path, ADAPTER)
    exact, reduced = (Predictor(model, precision=one) for one in ('float32', name))
    scores = [p(noise_photo(), CLASSES, scores=True, refine=False).scores for p in (exact, reduced)]
    assert scores[1].dtype == np.float32 and 0 < np.abs(scores[0] - scores[1]).mean() < 0.02
    towers = reduced.model.backbone.image_towers()
    stored = {parameter for tower in towers for parameter in tower.parameters()}
    assert {parameter.dtype for parameter in stored} == {getattr(torch, name)}
    assert {p.dtype for p in set(reduced.model.parameters()) - stored} == {torch.float32}


@pytest.mark.parametrize('name', ['bfloat16', 'float16'])
def test_sam_and_close_looks_take_it(name, tiny_default, tiny_sam):
    photo = noise_photo()
    thing = Instance.from_mask(photo[..., 0] > 128, 'cat', 0)
    features, cosines = [], []
    for one in (Predictor(tiny_default, precision=p, sam=tiny_sam) for p in ('float32', name)):
        features.append(one.sam.encode(photo, (128, 128)).coarse)
        with torch.no_grad():
            cosines.append(one.looks.cosines(photo, [thing], CLASSES))
    assert 0 < (features[0] - features[1]).norm() < 0.05 * features[0].norm()
    assert 0 < np.abs(cosines[0] - cosines[1]).max() < 0.02


def test_the_test_command_takes_it(tiny_default, data_root, tmp_path):
    command = ['test', str(tiny_default), '--benchmarks', 'voc20', '--limit', '1']
    command += ['--data-root', str(data_root), '--work-dir', str(tmp_path)]
    assert main(command) == main([*command, '--precision', 'bfloat16']) == 0
    assert 'refined edges; bfloat16' in log_of(tmp_path) and 'scored before' not in log_of(tmp_path)
    assert json.loads((tmp_path / 'results.json').read_text())['voc20']['images'] == 1


def test_a_type_that_the_hardware_or_we_lack(tiny_default):
    with (
        mock.patch.object(precision, 'is_native', return_value=False),
        pytest.warns(UserWarning, match='no bfloat16 arithmetic'),
    ):
        Predictor(tiny_default, precision='bfloat16', device='cpu')
    with pytest.raises(InputError, match='precision is one of'):
        Predictor(tiny_default, precision='int4')
    with (
        mock.patch.object(precision, 'has_int8', return_value=False),
        pytest.raises(InputError, match=r'int8 needs .* an x86 CPU'),
    ):
        Predictor(tiny_default, precision='int8')


@pytest.mark.parametrize(('flags', 'allowed'), [([], True), (['--no-tf32'], False)])
def test_commands_switch_tf32_for_as_long_as_they_run(flags, allowed):
    seen, matmul = [], torch.backends.cuda.matmul
    with mock.patch('hyro_mmseg.cli.train.run', lambda args: seen.append(matmul.allow_tf32)):
        assert main(['train', 'config.py', *flags]) == 0
    assert seen == [allowed] and not matmul.allow_tf32
