"""Necks."""

from hyro_mmseg.models.necks.add_tap_neck import AddTapNeck
from hyro_mmseg.models.necks.chained_neck import ChainedNeck
from hyro_mmseg.models.necks.hyro_neck import HyRoNeck

__all__ = ['AddTapNeck', 'ChainedNeck', 'HyRoNeck']
