"""Necks."""

from hyro_mmseg.models.necks.chained_neck import ChainedNeck
from hyro_mmseg.models.necks.hyro_neck import HyRoNeck

__all__ = ['ChainedNeck', 'HyRoNeck']
