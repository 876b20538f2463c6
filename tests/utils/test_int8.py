"""Linear layers in int8, and which precision a user gets without asking."""

import pickle
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

from hyro_mmseg import Predictor
from hyro_mmseg.cli import main
from hyro_mmseg.utils import int8, precision
from tests.helpers import ADAPTER, log_of, noise_photo, tiny_file

needs_int8 = pytest.mark.skipif(not int8.has_int8(), reason='needs an x86 CPU with AVX2')


def encoder():
    layers = nn.Linear(192, 768), nn.GELU('tanh'), nn.Linear(768, 192, bias=False)
    return nn.Sequential(*layers, nn.Linear(192, 8)).requires_grad_(False)


def errors(found, expected):
    return (found - expected).norm(dim=-1) / expected.norm(dim=-1)


@needs_int8
def test_each_token_stays_close_beside_a_huge_one_and_the_state_dict_stays():
    model, tokens = encoder(), 3 * torch.randn(2, 50, 192)
    tokens[0, 0] *= 1000
    tokens[0, 1] = 0
    expected, weights = model(tokens), model.state_dict()
    int8.use_int8(model)
    assert 0 < errors(model(tokens), expected).max() < 0.05
    assert type(model[3]) is nn.Linear
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert torch.equal(pickle.loads(pickle.dumps(model))(tokens), model(tokens))
    assert torch.equal(model(tokens.mT.contiguous().mT), model(tokens))


@needs_int8
@pytest.mark.parametrize('sign', [1, -1])
def test_the_largest_inputs_do_not_overflow(sign):
    model = nn.Sequential(nn.Linear(256, 256)).requires_grad_(False)
    undo = torch.block_diag(*[torch.tensor(int8._rotation()).float().T] * 8)
    model[0].weight.copy_(model[0].weight.uniform_(0.9, 1) @ undo * sign)
    expected = model(ones := torch.ones(20, 256) @ undo)
    int8.use_int8(model)
    assert errors(model(ones), expected).max() < 0.01


@needs_int8
def test_a_huge_channel_does_not_drown_the_others():
    model, tokens = nn.Sequential(nn.Linear(256, 256)).requires_grad_(False), torch.randn(50, 256)
    tokens[:, 7], model[0].weight[:, 7] = 20, 0
    expected = model(tokens)
    int8.use_int8(model)
    assert errors(model(tokens), expected).mean() < 0.025


@needs_int8
def test_weights_are_rounded_once_and_other_weights_anew():
    first, tokens = encoder(), torch.randn(5, 192)
    same, other = pickle.loads(pickle.dumps(first)), encoder()
    expected = other(tokens)
    for model in (first, same, other):
        int8.use_int8(model)
    found = first(tokens)
    with mock.patch.object(int8, 'round_weight', side_effect=AssertionError):
        assert torch.equal(same(tokens), found)
    assert errors(other(tokens), expected).max() < 0.05


@pytest.mark.parametrize(
    ('device', 'native', 'expected'),
    [
        ('cpu', ['int8', 'bfloat16'], 'int8'),
        ('cpu', ['bfloat16'], 'bfloat16'),
        ('cpu', [], 'float32'),
        ('cuda', ['bfloat16', 'float16'], 'bfloat16'),
        ('cuda', ['float16'], 'float16'),
        ('mps', ['bfloat16', 'float16'], 'float32'),
    ],
)
def test_each_device_gets_the_fastest_that_it_has(device, native, expected, monkeypatch):
    monkeypatch.setattr(precision, 'is_native', lambda name, _: name in native)
    assert precision.fastest_precision(torch.device(device)) == expected


@needs_int8
@pytest.mark.parametrize(('version', 'expected'), [('2.1.2', False), ('2.10.0+cpu', True)])
def test_the_old_torch_of_a_compiled_mmcv_has_no_int8(version, expected, monkeypatch):
    monkeypatch.setattr(torch, '__version__', torch.torch_version.TorchVersion(version))
    assert int8.has_int8() == expected


@needs_int8
def test_a_shipped_model_takes_int8_unless_asked_and_so_does_its_sam(
    default_model, tiny_sam, monkeypatch
):
    monkeypatch.setattr(int8, '_NARROWEST', 8)
    in_config = {'model.test_cfg.precision': 'float32'}
    asked = [{}, {'precision': 'float32'}, {'cfg_options': in_config}]
    usual, exact, configured = (Predictor(device='cpu', sam=tiny_sam, **one) for one in asked)
    assert [one.precision for one in (usual, exact, configured)] == ['int8', 'float32', 'float32']
    photo = noise_photo()
    scores = [one(photo, ['cat', 'sky'], scores=True).scores for one in (usual, exact)]
    assert 0 < np.abs(scores[0] - scores[1]).mean() < 0.02
    features = [one.sam.encode(photo, (128, 128)).coarse.flatten() for one in (usual, exact)]
    assert 0 < errors(*features) < 0.05


def test_the_papers_model_and_benchmarks_stay_in_float32(tiny_default, data_root, tmp_path):
    assert Predictor(tiny_file(tmp_path, ADAPTER)).precision == 'float32'
    command = ['test', str(tiny_default), '--benchmarks', 'voc20', '--limit', '1']
    assert main([*command, f'--data-root={data_root}', f'--work-dir={tmp_path / "test"}']) == 0
    assert 'Precision: float32' in log_of(tmp_path / 'test')
