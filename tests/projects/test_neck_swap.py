"""MMSeg's own models with the neck, narrowed where they would be slow."""

import re
from pathlib import Path

import mmseg
import pytest
import torch
from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.optim import build_optim_wrapper
from mmengine.runner import load_state_dict
from mmengine.structures import PixelData
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample

from hyro_mmseg import HyRoNeck
from hyro_mmseg.geometry import max_length
from tests.helpers import ROOT

pytestmark = pytest.mark.slow

PATHS = sorted((ROOT / 'projects' / 'neck_swap' / 'configs').glob('*_hyro.py'))
SIZE = (333, 500)


def base_of(path):
    name = re.search(r"_base_ = '(.*)'", path.read_text())[1]
    stock = Path(mmseg.__file__).parent / '.mim' / 'configs'
    return path.parent / name.replace('mmseg::', f'{stock}/')


def offline(path):
    config = Config.fromfile(path)
    config.model.pretrained = config.model.backbone.init_cfg = None
    if config.model.backbone.type == 'TIMMBackbone':
        config.model.backbone.pretrained = False
    return config


def narrowed(config):
    """ResNet-50 and ViT get a 16th of their widths. SegFormer and ResNet-18 keep theirs."""
    model = config.model
    changes, factor = {
        'ResNetV1c': (dict(stem_channels=4, base_channels=4), 16),
        'VisionTransformer': (
            dict(embed_dims=48, num_heads=1, num_layers=4, out_indices=(0, 1, 2, 3)),
            16,
        ),
        'MixVisionTransformer': (dict(num_layers=[1, 1, 1, 1], mlp_ratio=1), 1),
        'TIMMBackbone': ({}, 1),
    }[model.backbone.type]
    model.backbone.update(changes)
    heads = [model[key] for key in ('decode_head', 'auxiliary_head') if key in model]
    necks = model.neck.get('necks', [model.neck]) if 'neck' in model else []
    for part in (*necks, *heads):
        for key in {'in_channels', 'out_channels', 'c1_in_channels'} & set(part):
            part[key] = (torch.tensor(part[key]) // factor).tolist()
    for head in heads:
        head.update(channels=8, num_classes=3)
    model.data_preprocessor.update(size=None, size_divisor=1)
    return revert_sync_batchnorm(MODELS.build(model))


def hyro_neck_of(model):
    (neck,) = (module for module in model.modules() if isinstance(module, HyRoNeck))
    return neck


@pytest.mark.parametrize('path', PATHS, ids=lambda path: path.stem)
def test_step_0_is_the_trained_model_and_step_1_moves_the_neck(path):
    config = offline(path)
    stock, model = narrowed(offline(base_of(path))).eval(), narrowed(config).eval()
    # A random model's features are short, so lengthen them past the cap, as a trained one's are.
    for each in (stock, model):
        each.backbone.register_forward_hook(lambda _, __, levels: [1000 * x for x in levels])
    load_state_dict(model, stock.state_dict())
    image = torch.randn(1, 3, *SIZE)
    with torch.no_grad():
        assert max(x.norm(dim=1).max() for x in stock.backbone(image)) > max_length(0.01)
        assert torch.equal(model(image), stock(image))

    neck = hyro_neck_of(model)
    start = [p.clone() for p in neck.parameters()]
    samples = [SegDataSample(gt_sem_seg=PixelData(data=torch.randint(3, (1, *SIZE)))) for _ in 'ab']
    batch = {'inputs': list(torch.randint(256, (2, 3, *SIZE))), 'data_samples': samples}
    gradients = {}
    for name, parameter in neck.named_parameters():
        parameter.register_hook(lambda gradient, name=name: gradients.update({name: gradient}))
    losses = model.train().train_step(batch, build_optim_wrapper(model, config.optim_wrapper))
    assert losses['loss'].isfinite()
    assert ('aux.loss_ce' in losses) == ('segformer' not in path.name)
    assert len(gradients) == len(start) and all(g.any() for g in gradients.values())
    assert not any(torch.equal(a, b) for a, b in zip(start, neck.parameters(), strict=True))
