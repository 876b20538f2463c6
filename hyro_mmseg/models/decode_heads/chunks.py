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
    """

    size: int
    recompute: bool = False

    def map(self, step: Callable[..., Tensor], x: Tensor, *shared: object) -> Tensor:
        """``step(x, *shared)``, for a step that treats each ``x[i]`` on its own."""
        return self._loop(step, x, shared, _is_compiling())

    # torch.compile would unroll the loop and take minutes. It gets the step alone instead.
    @torch.compiler.disable
    def _loop(
        self, step: Callable[..., Tensor], x: Tensor, shared: tuple, compiled: bool
    ) -> Tensor:
        if compiled:
            step = torch.compile(step)
        if self.recompute and torch.is_grad_enabled():
            step = partial(checkpoint, step, use_reentrant=False)
        parts = [step(part, *shared) for part in x.split(self.size)]
        return parts[0] if len(parts) == 1 else torch.cat(parts)
