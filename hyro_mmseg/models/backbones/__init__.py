"""Frozen pairs of an image encoder and a text encoder."""

from hyro_mmseg.models.backbones._distilled import DistilledBackbone
from hyro_mmseg.models.backbones.adapters import HyRoAdapter, TunedWeightsAdapter
from hyro_mmseg.models.backbones.base import FrozenBackbone
from hyro_mmseg.models.backbones.clip import CLIPBackbone
from hyro_mmseg.models.backbones.paired import PairedBackbone
from hyro_mmseg.models.backbones.siglip import SigLIPBackbone

__all__ = [
    'CLIPBackbone',
    'DistilledBackbone',
    'FrozenBackbone',
    'HyRoAdapter',
    'PairedBackbone',
    'SigLIPBackbone',
    'TunedWeightsAdapter',
]
