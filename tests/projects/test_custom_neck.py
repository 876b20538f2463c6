import pytest
import torch
from mmseg.registry import MODELS
from torch.testing import assert_close

from hyro_mmseg import InputError, Vocabulary
from hyro_mmseg.cli.config_options import read_config
from projects.custom_neck import LinearNeck
from tests.helpers import ROOT, perturb, sample_of, tiny_model


def trained_necks(model):
    """The necks whose every weight gets a gradient from a loss."""
    sample = sample_of(Vocabulary.from_names(['a', 'b']), torch.randint(2, (32, 32)))
    model.loss(torch.randn(1, 3, 32, 32), [sample])['decode.loss'].backward()
    necks = {'neck': model.neck, 'text_neck': model.text_neck}
    return [name for name, neck in necks.items() if all(p.grad.any() for p in neck.parameters())]


def test_it_starts_as_the_identity_and_then_is_its_matrix():
    neck, inputs = LinearNeck([3, 5], levels=[1]), (torch.randn(2, 3), torch.randn(2, 5, 4, 6))
    assert_close(neck(inputs), inputs)
    expected = torch.einsum('oi,bihw->bohw', perturb(neck).matrices[0], inputs[1])
    assert_close(neck(inputs), (inputs[0], expected))


def test_bad_levels_and_widths():
    with pytest.raises(InputError, match='from 0 to 1'):
        LinearNeck([3, 5], levels=[2])
    with pytest.raises(InputError, match=r'in_channels=\[3\], but got \[4\]'):
        LinearNeck([3])((torch.zeros(1, 4),))


def test_its_config_trains_it():
    config = read_config(ROOT / 'projects' / 'custom_neck' / 'configs' / 'linear_demo_shapes.py')
    model = MODELS.build(config.model)
    assert isinstance(model.neck, LinearNeck)
    assert trained_necks(model) == ['neck', 'text_neck']


def test_a_neck_of_mmsegs_fits_our_segmentor():
    widths = dict(in_channels=[32, 32, 24], out_channels=24, scales=[1, 1, 1])
    model = tiny_model(
        neck=dict(_delete_=True, type='MultiLevelNeck', **widths),
        decode_head=dict(in_channels=[24, 24, 24]),
    )
    assert trained_necks(model) == ['neck', 'text_neck']
