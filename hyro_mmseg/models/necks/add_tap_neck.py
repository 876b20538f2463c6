"""Letting a tap, such as a guide's patches, correct the dense embeddings."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from mmseg.registry import MODELS
from torch import Tensor, nn

from hyro_mmseg.errors import InputError


@MODELS.register_module()
class AddTapNeck(BaseModule):
    """Add a linear map of the last tap to the dense embeddings, both taken at length 1.

    The map starts at 0, so at first no cosine changes. The taps pass through.

    Args:
        in_channels: Width of each tap, then of the dense embeddings.
    """

    def __init__(self, in_channels: Sequence[int]) -> None:
        super().__init__()
        if len(in_channels) < 2:
            raise InputError('AddTapNeck needs a tap before the dense embeddings in in_channels.')
        self.in_channels = list(in_channels)
        self.weight = nn.Parameter(torch.zeros(in_channels[-1], in_channels[-2]))

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if (widths := [x.shape[1] for x in inputs]) != self.in_channels:
            raise InputError(f'AddTapNeck has in_channels={self.in_channels}, but got {widths}.')
        *taps, dense = inputs
        added = F.linear(F.normalize(taps[-1], dim=1).movedim(1, -1), self.weight)
        return (*taps, F.normalize(dense, dim=1) + added.movedim(-1, 1))
