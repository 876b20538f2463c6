"""What the segmentor expects of a backbone."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn.utils import parametrize

from hyro_mmseg.errors import InputError

PROMPTS_AT_ONCE = 256


class FrozenBackbone(BaseModule, ABC):
    """An image tower and a text tower whose pretrained weights never change.

    Attributes:
        mean, std: The RGB normalisation that the image tower was trained with, for 0..255.
        image_size: Side of the square that the image tower sees.
        source: Where the weights came from, for the log.
        aligned: Whether the towers were trained together, and so agree on words that we never show.
    """

    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    image_size: int
    source: str
    aligned = True

    @abstractmethod
    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Map normalised RGB ``(B, 3, H, W)`` to the taps, then the dense embeddings, all NCHW."""

    @abstractmethod
    def encode_text(self, prompts: Sequence[str]) -> Tensor:
        """Embed whole sentences as ``(N, D)``, not normalised."""

    def merge_adapters(self) -> None:
        """Fold any adapters into the weights for good. The output stays; their cost goes."""
        for module in [m for m in self.modules() if parametrize.is_parametrized(m)]:
            for name in list(module.get_submodule('parametrizations')._modules):
                parametrize.remove_parametrizations(module, name)

    def init_weights(self) -> None:
        """Nothing to do: the weights were loaded when the backbone was built."""

    def apply(self, fn: Callable[[nn.Module], None]) -> 'FrozenBackbone':
        # A parent's init_cfg reaches our layers through here, and would overwrite them.
        # MMEngine sets this attribute on every module for as long as init_weights() runs.
        return self if hasattr(self, '_params_init_info') else super().apply(fn)


def fit(images: Tensor, size: int) -> Tensor:
    """Images ``(B, 3, H, W)`` as squares of that side."""
    fits = images.shape[-2:] == (size, size)
    return images if fits else F.interpolate(images, size, mode='bilinear')


def grid_of(image_size: int, patch_size: int) -> int:
    if image_size < patch_size or image_size % patch_size:
        raise InputError(
            f'image_size must be a multiple of the {patch_size}-pixel patch, not {image_size}.'
        )
    return image_size // patch_size


def to_map(patches: Tensor, grid_size: int) -> Tensor:
    """Lay patch tokens ``(B, grid * grid, C)`` out as ``(B, C, grid, grid)``."""
    return patches.unflatten(1, (grid_size, grid_size)).permute(0, 3, 1, 2)


def checked_taps(taps: Sequence[int], count: int) -> tuple[int, ...]:
    """``taps``, once each is known to be one of the first ``count`` blocks."""
    if not all(0 <= tap < count for tap in taps):
        raise InputError(f'taps must be blocks from 0 to {count - 1}, not {tuple(taps)}.')
    return tuple(taps)


def checked_prompts(
    prompts: Sequence[str], tokenize: Callable[[str], list[int]], limit: int
) -> list[list[int]]:
    """Each prompt's tokens. A tokenizer would cut a long prompt silently, so refuse one here."""
    rows = []
    for prompt in [prompts] if isinstance(prompts, str) else prompts:
        rows.append(tokenize(prompt))
        if len(rows[-1]) > limit:
            raise InputError(
                f'The prompt {prompt[:80]!r}... has {len(rows[-1])} tokens, and the text tower '
                f'takes {limit}. Shorten that class name.'
            )
    return rows
