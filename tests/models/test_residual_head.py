import pytest
import torch
import torch.nn.functional as F
from mmengine.config import Config
from torch.testing import assert_close

from hyro_mmseg import CATSegHead, CosineHead, Predictor, ResidualCATSegHead
from hyro_mmseg.checkpoints import export
from tests.helpers import TINY_HEAD, noise_photo, perturb, tiny_model, tiny_run
from tests.models.test_heads import inputs
from tests.processes import random_run, run_forked, weights_of

PLAIN = {'model.decode_head.type': 'CATSegHead'}


@pytest.mark.parametrize(('given', 'scale'), [(None, 50), (20, 20)])
def test_it_starts_as_the_cosine_head(given, scale):
    features, text = inputs()
    start = F.interpolate(CosineHead(logit_scale=scale)(features, text), 32, mode='bilinear')
    assert_close(ResidualCATSegHead(**TINY_HEAD, cost_scale=given)(features, text), start)


def test_gradients_reach_the_whole_decoder_from_the_second_step():
    head, (features, text) = ResidualCATSegHead(**TINY_HEAD), inputs()
    optimizer = torch.optim.AdamW(head.parameters(), lr=2e-4)
    for _ in range(2):
        optimizer.zero_grad()
        head(features, text).square().mean().backward()
        optimizer.step()
    idle = [name for name, parameter in head.named_parameters() if not parameter.grad.any()]
    assert [name for name in idle if not name.endswith('.k.bias')] == []  # Softmax ignores those.


@pytest.mark.parametrize('scale', [None, 20])
@pytest.mark.parametrize('kind', [CATSegHead, ResidualCATSegHead])
def test_a_checkpoint_of_either_head_keeps_its_logits(kind, scale):
    saved, head = (one(**TINY_HEAD, cost_scale=scale) for one in (kind, ResidualCATSegHead))
    head.load_state_dict(perturb(saved).state_dict())
    features, text = inputs()
    assert_close(head(features, text), saved(features, text), rtol=0, atol=0)


@pytest.mark.parametrize(('given', 'scale'), [(None, 7), (15, 15), (0, 0)])
def test_the_saved_scale_counts_unless_one_is_given(given, scale):
    head = ResidualCATSegHead(**TINY_HEAD, cost_scale=given)
    saved = ResidualCATSegHead(**TINY_HEAD, cost_scale=7).state_dict()
    head.load_state_dict(saved)
    assert head.cost_scale == scale and saved['cost_scale'] == 7


def test_the_main_config_exports_a_plain_heads_checkpoint_with_its_results(tmp_path):
    weights, scores = tmp_path / 'weights.pth', []
    torch.save(perturb(tiny_model(decode_head=dict(type='CATSegHead'))).state_dict(), weights)
    for options in (PLAIN, {}):
        config = Config.fromfile(tiny_run(tmp_path, 'data', **options))
        export(config, weights, file := tmp_path / f'{config.model.decode_head.type}.safetensors')
        scores.append(Predictor(file)(noise_photo(), ['cat', 'dog'], scores=True).scores)
    assert file.stem == 'ResidualCATSegHead'
    assert_close(*scores, rtol=0, atol=0)


@pytest.mark.slow
def test_the_main_config_resumes_a_plain_heads_run_as_it_would_have_gone_on(tmp_path):
    config, work = random_run(tmp_path, **PLAIN)
    run_forked(['train', config]).check()
    unbroken = weights_of((work / 'iter_4.pth').rename(tmp_path / 'unbroken.pth'))
    changed = 'model.decode_head.type=ResidualCATSegHead'
    run_forked(['train', config, '--resume', '--cfg-options', changed]).check()
    resumed = weights_of(work / 'iter_4.pth')
    assert resumed.pop('decode_head.cost_scale') == 0
    assert_close(resumed, unbroken, rtol=0, atol=0)
