"""The plainest neck that learns."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from mmseg.registry import MODELS
from torch import Tensor, nn

from hyro_mmseg import InputError


@MODELS.register_module()
class LinearNeck(BaseModule):
    """Multiply each vector along axis 1 by a square matrix, which starts as the identity.

    Takes a tuple of maps ``(B, C, H, W)`` or of text ``(N, C)``, and returns the same shapes.

    Args:
        in_channels: Width of each level.
        levels: The levels that get a matrix, each its own. By default, all.
    """

    def __init__(self, in_channels: Sequence[int], levels: Sequence[int] | None = None) -> None:
        super().__init__()
        self.in_channels = list(in_channels)
        indices = range(len(in_channels))
        self.levels = list(indices if levels is None else levels)
        if len(set(self.levels) & set(indices)) != len(self.levels):
            raise InputError(f'levels must be distinct and from 0 to {indices[-1]}, not {levels}.')
        self.matrices = nn.ParameterList(torch.eye(in_channels[level]) for level in self.levels)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if (widths := [x.shape[1] for x in inputs]) != self.in_channels:
            raise InputError(f'LinearNeck has in_channels={self.in_channels}, but got {widths}.')
        outputs = list(inputs)
        for level, matrix in zip(self.levels, self.matrices, strict=True):
            outputs[level] = F.linear(inputs[level].movedim(1, -1), matrix).movedim(-1, 1)
        return tuple(outputs)
