import pytest
import torch
from mmengine.runner import load_state_dict
from mmseg.registry import MODELS
from torch import nn
from torch.testing import assert_close

from hyro_mmseg import InputError
from hyro_mmseg.models.necks import ChainedNeck
from tests.helpers import perturb

STOCK = dict(type='MultiLevelNeck', in_channels=[4], out_channels=4, scales=[2])
OURS = dict(type='HyRoNeck', in_channels=[4])


def model_with(neck):
    return nn.ModuleDict({'neck': neck})


@pytest.mark.parametrize('necks', [[OURS, STOCK], [STOCK, OURS]])
def test_it_takes_the_weights_of_one_of_its_necks(necks):
    trained, chain = MODELS.build(STOCK), ChainedNeck(necks)
    load_state_dict(model_with(chain), model_with(trained).state_dict())
    x = (torch.randn(1, 4, 3, 3),)
    assert_close(chain(x), trained(x))


def test_it_runs_in_order_and_takes_its_own_weights():
    trained, chain = perturb(ChainedNeck([OURS, STOCK])), ChainedNeck([OURS, STOCK])
    model_with(chain).load_state_dict(model_with(trained).state_dict())
    x = (torch.randn(1, 4, 3, 3),)
    assert_close(chain(x), trained[1](trained[0](x)))


def test_weights_that_fit_two_necks_are_refused():
    with pytest.raises(InputError, match='fits necks 0 and 1'):
        model_with(ChainedNeck([OURS, OURS])).load_state_dict(
            model_with(MODELS.build(OURS)).state_dict()
        )


@pytest.mark.parametrize('necks', [[], OURS])
def test_it_needs_a_list(necks):
    with pytest.raises(InputError, match='list of neck configs'):
        ChainedNeck(necks)
