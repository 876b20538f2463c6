"""Keeping a slow text encoder's embeddings on disk, for every later process."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from hyro_mmseg.models.disk_cache import DiskCache
from hyro_mmseg.progress import progress_bar

MAX_BYTES = 2**28
"""About 60,000 prompts of SigLIP's base size. The oldest ones go first."""


class TextCache:
    """Embeddings by their tokens and the encoder's weights, in the Hugging Face assets folder."""

    def __init__(self, tower: nn.Module) -> None:
        from huggingface_hub import constants

        self._tower = tower
        self._disk = DiskCache(tower, f'{constants.HF_ASSETS_CACHE}/hyro-mmseg/text', MAX_BYTES)

    def digest(self) -> str:
        """A hash of the encoder's weights, or ``''`` while it has adapters."""
        return '' if self._has_adapters() else self._disk.digest()

    @torch.compiler.disable
    def get(
        self,
        rows: Sequence[list[int]],
        encode: Callable[[Sequence[list[int]]], Tensor],
        batch_size: int,
    ) -> Tensor:
        """``encode(rows)`` as ``(N, D)``. Only the rows of tokens that are new are encoded."""
        if self._has_adapters():
            # Adapters change at every step, and not all their settings are among the weights.
            return torch.cat([encode(batch) for batch in _batches(rows, batch_size)])

        found = {key: self._disk.read(key) for key in dict.fromkeys(map(tuple, rows))}
        new = [list(key) for key, entry in found.items() if entry is None]
        embeddings = {key: entry[0] for key, entry in found.items() if entry is not None}
        with progress_bar(desc='New prompts', total=len(new), delay=5) as bar:
            for batch in _batches(new, batch_size):
                for key, embedding in zip(map(tuple, batch), encode(batch).cpu(), strict=True):
                    embeddings[key] = embedding
                    self._disk.write(key, (embedding,))
                bar.update(len(batch))
        device = next(self._tower.parameters()).device
        return torch.stack([embeddings[tuple(row)] for row in rows]).to(device)

    def _has_adapters(self) -> bool:
        return any(map(parametrize.is_parametrized, self._tower.modules()))


def _batches(rows: Sequence[list[int]], size: int) -> list[Sequence[list[int]]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
