"""Losses that take any number of classes."""

from hyro_mmseg.models.losses.pixel_losses import PixelLoss, SigmoidLoss, SoftmaxLoss

__all__ = ['PixelLoss', 'SigmoidLoss', 'SoftmaxLoss']
