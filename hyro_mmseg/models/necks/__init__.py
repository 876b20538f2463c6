"""Necks."""

from hyro_mmseg.models.necks.hyro_neck import HyRoNeck

__all__ = ['HyRoNeck']
