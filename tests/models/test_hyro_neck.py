import pytest
import torch
from mmseg.registry import MODELS
from torch.testing import assert_close

from hyro_mmseg import HyRoNeck, InputError
from hyro_mmseg.geometry import max_length
from tests.helpers import perturb


def test_only_the_chosen_levels_change():
    neck = perturb(HyRoNeck([6, 10, 20], levels=[0, -1], block_size=8))
    inputs = [torch.randn(2, width, 3, 5) for width in (6, 10, 20)]
    outputs = neck(inputs)
    assert [torch.equal(a, b) for a, b in zip(inputs, outputs, strict=True)] == [False, True, False]
    assert all(
        a.shape == b.shape and b.is_contiguous() for a, b in zip(inputs, outputs, strict=True)
    )


def test_maps_and_rows_are_treated_alike():
    neck, maps = perturb(HyRoNeck([20], block_size=8)), torch.randn(1, 20, 3, 5)
    assert_close(neck((maps,))[0][0].flatten(1).T, neck((maps[0].flatten(1).T,))[0])


@pytest.mark.parametrize('input_scale', [0.01, [0.01], 'auto'])
def test_input_scale_makes_the_start_an_identity_for_long_vectors(input_scale):
    x = 100 * torch.randn(4, 16)
    assert_close(HyRoNeck([16])((x,))[0].norm(dim=1), torch.full((4,), max_length(0.01)))
    assert_close(HyRoNeck([16], input_scale=input_scale)((x,))[0], x)


def test_a_measured_scale_is_kept_and_saved():
    neck = HyRoNeck([4, 4], input_scale='auto')
    neck((torch.full((1, 4), 50.0), torch.zeros(1, 4)))
    measured = torch.tensor([1 / 8, 1])  # 100 / 8 is the first to fit in half the cap of 38
    neck((torch.full((1, 4), 999.0),) * 2)
    assert_close(neck.input_scales, measured)

    restored = HyRoNeck([4, 4], input_scale='auto')
    restored.load_state_dict(neck.state_dict())
    restored((torch.ones(1, 4),) * 2)
    assert_close(restored.input_scales, measured)


def test_a_measured_scale_rounds_nothing():
    x = 77 * torch.randn(3, 40, 5, 5)
    assert torch.equal(HyRoNeck([40], input_scale='auto', block_size=16)((x,))[0], x)


def test_weights_saved_before_any_batch_are_measured_again():
    neck, x = HyRoNeck([4], input_scale='auto'), torch.full((1, 4), 50.0)
    for _ in range(2):
        neck((x / 100,))
    neck.load_state_dict(HyRoNeck([4], input_scale='auto').state_dict())
    assert torch.equal(neck((x,))[0], x)


def test_it_fits_a_stock_segmentor():
    widths = [8, 16, 32, 64]
    model = MODELS.build(
        dict(
            type='EncoderDecoder',
            backbone=dict(type='ResNet', depth=18, base_channels=8, stem_channels=8),
            neck=dict(type='HyRoNeck', in_channels=widths, input_scale='auto', block_size=24),
            decode_head=dict(type='FCNHead', in_channels=64, channels=8, num_classes=3),
        )
    ).eval()
    images = torch.randn(1, 3, 64, 64)
    assert_close(model(images), model.decode_head(model.backbone(images)))


@pytest.mark.parametrize(
    'settings',
    [dict(levels=[2]), dict(levels=[1, -1]), dict(input_scale=0), dict(input_scale='au')],
)
def test_bad_settings(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        HyRoNeck([4, 4], **settings)


def test_wrong_inputs():
    with pytest.raises(InputError, match=r'in_channels=\[4\], but got \[5\]'):
        HyRoNeck([4])((torch.zeros(1, 5),))
    with pytest.raises(InputError, match='tuple of tensors'):
        HyRoNeck([4])(torch.zeros(1, 4))
