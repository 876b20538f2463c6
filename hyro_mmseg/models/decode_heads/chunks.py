"""Running a step on a few classes at a time, which bounds memory and stays in a CPU's cache."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

_is_compiling = getattr(torch.compiler, 'is_compiling', lambda: False)  # since torch 2.3


@dataclass(frozen=True)
class Chunks:
    """
    Attributes:
        size: Classes in a chunk.
        recompute: Keep only each chunk's input for the backward pass, and run it again there.
        axis: The axis that is cut.
    """

    size: int
    recompute: bool = False
    axis: int = 0

    def map(self, step: Callable[..., Tensor], x: Tensor, *shared: object) -> Tensor:
        """``step(x, *shared)``, for a step that treats each slice of ``x`` on its own."""
        return self._loop(step, x, shared, _is_compiling())

    # torch.compile would unroll the loop and take minutes. It gets the step alone instead.
    @torch.compiler.disable
    def _loop(
        self, step: Callable[..., Tensor], x: Tensor, shared: tuple, compiled: bool
    ) -> Tensor:
        if compiled:
            step = torch.compile(step)
        parts = x.split(self.size, self.axis)
        if torch.is_grad_enabled():
            run = partial(checkpoint, step, use_reentrant=False) if self.recompute else step
            return torch.cat([run(part, *shared) for part in parts], self.axis)
        first = step(parts[0], *shared)
        if len(parts) == 1:
            return first.contiguous()
        # Filled as it goes, so that each chunk reuses the memory of the one before it.
        shape = list(first.shape)
        shape[self.axis] = x.shape[self.axis]
        result = first.new_empty(shape)
        for index, (part, place) in enumerate(
            zip(parts, result.split(self.size, self.axis), strict=True)
        ):
            place.copy_(step(part, *shared) if index else first)
        return result
