"""The model's parts, each registered in ``mmseg.registry.MODELS``."""

from hyro_mmseg.models.backbones import CLIPBackbone, FrozenBackbone, PairedBackbone, SigLIPBackbone
from hyro_mmseg.models.decode_heads import CATSegHead, CosineHead, OpenVocabHead, ResidualCATSegHead
from hyro_mmseg.models.losses import SigmoidLoss, SoftmaxLoss
from hyro_mmseg.models.necks import AddTapNeck, ChainedNeck, HyRoNeck
from hyro_mmseg.models.segmentors import OpenVocabSegmentor

__all__ = [
    'AddTapNeck',
    'CATSegHead',
    'CLIPBackbone',
    'ChainedNeck',
    'CosineHead',
    'FrozenBackbone',
    'HyRoNeck',
    'OpenVocabHead',
    'OpenVocabSegmentor',
    'PairedBackbone',
    'ResidualCATSegHead',
    'SigLIPBackbone',
    'SigmoidLoss',
    'SoftmaxLoss',
]
