"""Heads that turn image features and text embeddings into one map for each prompt."""

from hyro_mmseg._cost_volume import cost_volume
from hyro_mmseg.models.decode_heads.base import OpenVocabHead
from hyro_mmseg.models.decode_heads.catseg_head import CATSegHead
from hyro_mmseg.models.decode_heads.cosine_head import CosineHead
from hyro_mmseg.models.decode_heads.residual_head import ResidualCATSegHead

__all__ = ['CATSegHead', 'CosineHead', 'OpenVocabHead', 'ResidualCATSegHead', 'cost_volume']
