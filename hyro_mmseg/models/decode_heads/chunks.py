"""Running a step on a few classes at a time, which bounds memory and stays in a CPU's cache."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint


@dataclass(frozen=True)
class Chunks:
    """
    Attributes:
        size: Classes in a chunk.
        recompute: Keep only each chunk's input for the backward pass, and run it again there.
        axis: The axis that is cut.
        overwrite: Without gradients, a result may take the place of its input.
    """

    size: int
    recompute: bool = False
    axis: int = 0
    overwrite: bool = False

    def map(self, step: Callable[..., Tensor], x: Tensor, *shared: object) -> Tensor:
        """``step(x, *shared)``, for a step that treats each slice of ``x`` on its own."""
        if self.recompute and torch.is_grad_enabled():
            step = partial(_recomputed, step)
        if x.shape[self.axis] <= self.size:
            return step(x, *shared).contiguous()
        return self._map_parts(step, x, *shared)

    # torch.compile would unroll the loop and take minutes. This way it compiles the step once.
    @torch.compiler.disable(recursive=False)
    def _map_parts(self, step: Callable[..., Tensor], x: Tensor, *shared: object) -> Tensor:
        parts = x.split(self.size, self.axis)
        results = [step(parts[0], *shared)]
        if torch.is_grad_enabled():
            for part in parts[1:]:
                results.append(step(part, *shared))
            return torch.cat(results, self.axis)

        # Filled as it goes, so that each chunk reuses the memory of the one before it.
        shape = list(results[0].shape)
        shape[self.axis] = x.shape[self.axis]
        fits = self.overwrite and (shape, results[0].dtype) == (list(x.shape), x.dtype)
        whole = x if fits else results[0].new_empty(shape)
        for part, place in zip(parts, whole.split(self.size, self.axis), strict=True):
            place.copy_(results.pop() if results else step(part, *shared))
        return whole


def _recomputed(step: Callable[..., Tensor], *args: object) -> Tensor:
    return checkpoint(step, *args, use_reentrant=False)
