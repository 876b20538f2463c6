"""Running a step on a few classes at a time, which bounds memory and stays in a CPU's cache."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint


@dataclass(frozen=True)
class Chunks:
    """
    Attributes:
        size: Classes in a chunk.
        recompute: Keep only each chunk's input for the backward pass, and run it again there.
    """

    size: int
    recompute: bool = False

    def map(self, step: Callable[..., Tensor], x: Tensor, *shared: object) -> Tensor:
        """``step(x, *shared)``, for a step that treats each ``x[i]`` on its own."""
        if self.recompute and torch.is_grad_enabled():
            parts = [
                checkpoint(step, part, *shared, use_reentrant=False) for part in x.split(self.size)
            ]
        else:
            parts = [step(part, *shared) for part in x.split(self.size)]
        return parts[0] if len(parts) == 1 else torch.cat(parts)
