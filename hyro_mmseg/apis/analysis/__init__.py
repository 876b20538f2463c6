"""Plots of what a model's geometry does to some photos."""

from hyro_mmseg.apis.analysis.analysis import Analysis

__all__ = ['Analysis']
