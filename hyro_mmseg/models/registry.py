"""Building components from their configs.

``mmseg.registry.MODELS.build`` first imports all of MMSeg's models, and with them the training
framework. Our own components need none of that, so they are found here.
"""

import importlib
from collections.abc import Mapping
from typing import Any

from mmengine.registry import DefaultScope
from mmseg.registry import MODELS
from torch import nn

MODULES = {
    'backbones.adapters': ('HyRoAdapter', 'TunedWeightsAdapter'),
    'backbones.clip': ('CLIPBackbone',),
    'backbones.distilled': ('DistilledBackbone',),
    'backbones.last_blocks': (
        'CATSegBlock', 'MaskCLIPBlock', 'SCLIPBlock', 'ClearCLIPBlock', 'NACLIPBlock',
        'ProxyCLIPBlock', 'SCCLIPBlock',
    ),
    'backbones.paired': ('PairedBackbone',),
    'backbones.siglip': ('SigLIPBackbone',),
    'necks': ('HyRoNeck', 'AddTapNeck', 'ChainedNeck'),
    'decode_heads.base': ('CosineHead',),
    'decode_heads.catseg': ('CATSegHead', 'ResidualCATSegHead'),
    'losses': ('SoftmaxLoss', 'SigmoidLoss'),
}  # fmt: skip
"""The modules of ``models`` that register components, each with the names that it registers."""


def find_own(name: object) -> type | None:
    """Give the component of that name, if it is one of those above."""
    for module, names in MODULES.items():
        if name in names:
            importlib.import_module(f'{__package__}.{module}')
            return MODELS.module_dict[name]
    return None


def build(config: Mapping, **defaults: Any) -> Any:
    """Build one of our components, or else any other that MMSeg's registry has."""
    settings = {**defaults, **config}
    if (component := find_own(settings.get('type'))) is None:
        with DefaultScope.overwrite_default_scope('mmseg'):
            return MODELS.build(settings)
    return component(**{key: settings[key] for key in settings if key not in ('type', '_scope_')})


class Component(nn.Module):
    """Takes an ``init_cfg`` as MMEngine's ``BaseModule`` does, which is slow to import."""

    def __init__(self, init_cfg: dict | list[dict] | None = None) -> None:
        super().__init__()
        self.init_cfg = init_cfg

    def init_weights(self) -> None:
        from mmengine.model import initialize

        for child in self.children():
            getattr(child, 'init_weights', lambda: None)()
        if self.init_cfg:
            initialize(self, self.init_cfg)
