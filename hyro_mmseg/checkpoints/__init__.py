"""Reading the checkpoints that HyRo's and CAT-Seg's authors released."""

from hyro_mmseg.checkpoints.released import convert_released

__all__ = ['convert_released']
