"""open_clip's image encoders, taken apart so that they give an embedding for every patch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hyro_mmseg.models.backbones.base import to_map

Finish = Callable[[Tensor, int, Callable, Callable, Callable], Tensor]
"""Runs a last block, given the first five fields of its ``Block``."""

_OF_A_VIT = {'image_size', 'layers', 'width', 'head_width', 'patch_size', 'mlp_ratio'}
_OF_TIMM = {
    'image_size', 'timm_model_name', 'timm_model_pretrained', 'timm_pool', 'timm_proj',
    'timm_proj_bias', 'timm_drop', 'timm_drop_path',
}  # fmt: skip


class Tower(ABC):
    """Runs ``visual``, the image encoder of an open_clip model. Tokens are ``(B, T, C)``.

    Attributes:
        stride: The side of a patch in pixels.
        depth: The number of blocks or stages that can be tapped.
        prefix: The number of tokens that come before the patches.
    """

    stride: int
    depth: int
    prefix = 0

    def __init__(self, visual: Any) -> None:
        self.visual = visual

    def use_grid(self, size: int) -> None:  # noqa: B027
        """Prepare for images with that many patches along a side."""

    @abstractmethod
    def run(self, images: Tensor, taps: Sequence[int]) -> list[Tensor]:
        """Give the patches of each tap, and then all the tokens that the last block takes."""

    @abstractmethod
    def embed(self, tokens: Tensor, finish: Finish) -> Tensor:
        """Take those tokens through the last block, and into the space of the text."""

    def _through(self, blocks: Iterable[Callable], x: Tensor, taps: Sequence[int]) -> list[Tensor]:
        tapped = {}
        for index, block in enumerate(blocks):
            x = block(x)
            if index in taps:
                tapped[index] = x[:, self.prefix :]
        return [*(tapped[index] for index in taps), x]


class ViT(Tower):
    """OpenAI's architecture."""

    prefix = 1

    def __init__(self, visual: Any) -> None:
        super().__init__(visual)
        # The last block is changed, so it has no ordinary output to tap.
        self.stride, self.depth = visual.patch_size[0], len(visual.transformer.resblocks) - 1

    def run(self, images: Tensor, taps: Sequence[int]) -> list[Tensor]:
        visual = self.visual
        patches = visual.conv1(images).flatten(2).mT
        x = torch.cat([visual.class_embedding.expand(len(images), 1, -1), patches], dim=1)
        x = visual.ln_pre(x + self._positions(images.shape[-1] // self.stride))
        return self._through(list(visual.transformer.resblocks)[:-1], x, taps)

    def embed(self, tokens: Tensor, finish: Finish) -> Tensor:
        last = self.visual.transformer.resblocks[-1]
        attn = last.attn

        def heads(part: str, x: Tensor = tokens) -> Tensor:
            fused = attn.in_proj_weight, attn.in_proj_bias
            weight, bias = (one.chunk(3)['qkv'.index(part)] for one in fused)
            return _split_heads(F.linear(last.ln_1(x), weight, bias), attn.num_heads)

        patches = finish(tokens, 1, heads, attn.out_proj, lambda x: last.mlp(last.ln_2(x)))
        return self.visual.ln_post(patches) @ self.visual.proj

    def _positions(self, size: int) -> Tensor:
        """Position embeddings for that grid. Unlike open_clip, the authors do not antialias."""
        table = self.visual.positional_embedding
        grid = to_map(table[None, 1:], math.isqrt(len(table) - 1))
        grid = F.interpolate(grid, size, mode='bicubic').to(table.dtype)
        return torch.cat([table[:1], grid[0].flatten(1).T])


class EVA02(Tower):
    """timm's ViT with rotary positions. A last block gets queries and keys without those."""

    def __init__(self, visual: Any) -> None:
        super().__init__(visual)
        self.trunk = trunk = visual.trunk
        self.stride, self.prefix = trunk.patch_embed.patch_size[0], trunk.num_prefix_tokens
        self.depth = len(trunk.blocks) - 1

    def use_grid(self, size: int) -> None:
        self.trunk.rope.update_feat_shape([size, size])

    def run(self, images: Tensor, taps: Sequence[int]) -> list[Tensor]:
        from timm.layers import resample_abs_pos_embed

        trunk, grid = self.trunk, [images.shape[-1] // self.stride] * 2
        x = trunk.patch_embed.proj(images).flatten(2).mT
        if self.prefix:
            x = torch.cat([trunk.cls_token.expand(len(images), -1, -1), x], dim=1)
        positions = resample_abs_pos_embed(trunk.pos_embed, grid, num_prefix_tokens=self.prefix)
        rope = trunk.rope.get_embed()
        blocks = (partial(block, rope=rope) for block in trunk.blocks[: self.depth])
        return self._through(blocks, trunk.norm_pre(x + positions), taps)

    def embed(self, tokens: Tensor, finish: Finish) -> Tensor:
        trunk, last = self.trunk, self.trunk.blocks[-1]
        attn = last.attn

        def heads(part: str, x: Tensor = tokens) -> Tensor:
            return _split_heads(getattr(attn, f'{part}_proj')(last.norm1(x)), attn.num_heads)

        patches = finish(
            tokens,
            self.prefix,
            heads,
            lambda x: attn.proj(attn.norm(x)),
            lambda x: last.mlp(last.norm2(x)),
        )
        return trunk.head(trunk.fc_norm(trunk.norm(patches)))


class PECore(EVA02):
    """Its last block is the attention that pools the tokens.

    That has no residual, and no query for each token, so the keys stand in for queries.
    """

    def __init__(self, visual: Any) -> None:
        super().__init__(visual)
        self.depth = len(self.trunk.blocks)

    def embed(self, tokens: Tensor, finish: Finish) -> Tensor:
        trunk, pool = self.trunk, self.trunk.attn_pool

        def heads(part: str, x: Tensor = tokens) -> Tensor:
            keys, values = pool.kv(trunk.norm(x)).chunk(2, dim=-1)
            return _split_heads(values if part == 'v' else keys, pool.num_heads)

        patches = finish(
            torch.zeros_like(tokens),
            self.prefix,
            heads,
            pool.proj,
            lambda x: pool.mlp(pool.norm(x)),
        )
        return trunk.head(trunk.fc_norm(patches))


class ConvNeXt(Tower):
    """It has no attention. Each cell of its last stage takes the place of the mean over all."""

    stride = 32

    def __init__(self, visual: Any) -> None:
        super().__init__(visual)
        self.depth = len(visual.trunk.stages)

    def run(self, images: Tensor, taps: Sequence[int]) -> list[Tensor]:
        trunk = self.visual.trunk
        *tapped, last = self._through(trunk.stages, trunk.stem(images), taps)
        return [level.flatten(2).mT for level in (*tapped, trunk.norm_pre(last))]

    def embed(self, tokens: Tensor, finish: Finish) -> Tensor:
        cells = tokens.flatten(0, 1)[..., None, None]
        return self.visual.head(self.visual.trunk.forward_head(cells)).unflatten(
            0, tokens.shape[:2]
        )


_TIMM_FAMILIES: tuple[tuple[tuple[str, ...], str, type[Tower]], ...] = (
    (('convnext_',), '', ConvNeXt),
    (('eva02_base_', 'eva02_large_'), 'token', EVA02),
    (('vit_pe_core_',), 'map', PECore),
)


def find_tower(vision_cfg: Mapping) -> type[Tower] | None:
    """Give the class that runs such an encoder. With any further setting, it would run wrongly."""
    if vision_cfg.get('patch_size') and vision_cfg.keys() <= _OF_A_VIT:
        return ViT
    for names, pool, tower in _TIMM_FAMILIES if vision_cfg.keys() <= _OF_TIMM else ():
        is_named = vision_cfg.get('timm_model_name', '').startswith(names)
        projects_itself = vision_cfg.get('timm_proj', 'linear') is None
        if is_named and vision_cfg.get('timm_pool') == pool and projects_itself == bool(pool):
            return tower
    return None


def _split_heads(x: Tensor, count: int) -> Tensor:
    return x.unflatten(-1, (count, -1)).transpose(1, 2)
