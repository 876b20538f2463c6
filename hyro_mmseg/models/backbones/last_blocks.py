"""Ways to run CLIP's last image block so that each patch gets an embedding of its own.

As it was trained, that block serves only the embedding of the whole image.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from torch import Tensor, nn

from hyro_mmseg.errors import InputError
from hyro_mmseg.models.backbones.base import checked_grid, resize_square, to_map
from hyro_mmseg.models.backbones.guide import Guide, average_similar
from hyro_mmseg.models.registry import build


@dataclass(frozen=True)
class Block:
    """The pretrained last block and its input. A last block is a module that is called with this.

    That module returns the patches' tokens ``(B, patches, C)``, on any square grid.

    Attributes:
        tokens: The block's input ``(B, T, C)``.
        prefix: The number of tokens that come before the patches, such as the class token.
        heads: For ``'q'``, ``'k'`` or ``'v'``, gives that projection as ``(B, heads, T, C/heads)``.
            As a second argument it takes other tokens to project.
        out_proj: The attention's output projection, on ``(B, T, C)``.
        mlp: The block's MLP with its norm, without the residual.
        pixels: Gives the images as RGB from 0 to 1, ``(B, 3, H, W)``.
        earlier: The patches ``(B, patches, C)`` after each of the earlier blocks that the module
            asks for. To ask, it has a method ``taps``, from the number of those blocks to indices.
    """

    tokens: Tensor
    prefix: int
    heads: Callable[..., Tensor]
    out_proj: Callable[[Tensor], Tensor]
    mlp: Callable[[Tensor], Tensor]
    pixels: Callable[[], Tensor]
    earlier: Sequence[Tensor] = ()

    @property
    def grid_size(self) -> int:
        return math.isqrt(self.tokens.shape[1] - self.prefix)

    def patches(self, values: Tensor) -> Tensor:
        """Map ``(B, heads, T, C/heads)`` to the patches alone, ``(B, patches, C)``."""
        return values[:, :, self.prefix :].transpose(1, 2).flatten(2)

    def finish(self, values: Tensor, residual: Tensor | None = None) -> Tensor:
        """Run the rest of the block on mixed values. By default the residual is the usual one."""
        residual = self.tokens[:, self.prefix :] if residual is None else residual
        tokens = self.out_proj(self.patches(values)) + residual
        return tokens + self.mlp(tokens)


@MODELS.register_module()
class CATSegBlock(nn.Module):
    """CAT-Seg (Cho et al., 2024): each patch's own value, on the class token's residual."""

    def forward(self, block: Block) -> Tensor:
        return block.finish(block.heads('v'), block.tokens[:, :1])


@MODELS.register_module()
class MaskCLIPBlock(nn.Module):
    """MaskCLIP (Zhou et al., 2022): each patch's own value, on its own residual."""

    def forward(self, block: Block) -> Tensor:
        return block.finish(block.heads('v'))


@MODELS.register_module()
class SCLIPBlock(nn.Module):
    """SCLIP (Wang et al., 2023): attention among the queries, plus attention among the keys."""

    def forward(self, block: Block) -> Tensor:
        q, k, v = map(block.heads, 'qkv')
        attend = F.scaled_dot_product_attention
        return block.finish(attend(q, q, v) + attend(k, k, v))


@MODELS.register_module()
class ClearCLIPBlock(nn.Module):
    """ClearCLIP (Lan et al., 2024): attention among the queries, with no residual and no MLP."""

    def forward(self, block: Block) -> Tensor:
        q, v = map(block.heads, 'qv')
        return block.out_proj(block.patches(F.scaled_dot_product_attention(q, q, v)))


@MODELS.register_module()
class NACLIPBlock(nn.Module):
    """NACLIP (Hajimiri et al., 2025): attention among the keys that favours nearby patches.

    It has no residual and no MLP.

    Args:
        std: The width, in patches, of the Gaussian that is added to the attention's logits.
    """

    def __init__(self, std: float = 5.0) -> None:
        super().__init__()
        if not std > 0:
            raise InputError(f"NACLIPBlock's std must be above 0, not {std}.")
        self.std = std

    def forward(self, block: Block) -> Tensor:
        k, v = map(block.heads, 'kv')
        steps = torch.arange(block.grid_size, device=k.device, dtype=torch.float32)
        along = (-((steps[:, None] - steps) ** 2) / (2 * self.std**2)).exp()
        nearness = (along[:, None, :, None] * along[None, :, None, :]).flatten(2).flatten(0, 1)
        bias = F.pad(nearness, (block.prefix, 0, block.prefix, 0)).to(k.dtype)
        return block.out_proj(block.patches(F.scaled_dot_product_attention(k, k, v, bias)))


@MODELS.register_module()
class ProxyCLIPBlock(nn.Module):
    """ProxyCLIP (Lan et al., 2024): values are averaged over the patches that DINOv2 finds alike.

    It has no residual and no MLP, and its output is on DINOv2's grid.

    Args:
        guide: DINOv2's hub name or folder.
        guide_size: Side of the square that DINOv2 sees. By default CLIP's, cut to whole patches.
        sharpness: The factor on the similarities, which the authors call gamma.
    """

    def __init__(
        self,
        guide: str = 'facebook/dinov2-small',
        guide_size: int | None = None,
        sharpness: float = 3.0,
    ) -> None:
        super().__init__()
        self.guide = Guide(guide, 'last_block.guide', ())
        self.guide_size, self.sharpness = guide_size, sharpness
        if guide_size is not None:
            checked_grid(guide_size, self.guide.patch_size)

    def forward(self, block: Block) -> Tensor:
        pixels, patch = block.pixels(), self.guide.patch_size
        size = self.guide_size or max(patch, pixels.shape[-1] // patch * patch)
        (patches,) = self.guide(resize_square(pixels, size))
        values = to_map(block.patches(block.heads('v')), block.grid_size)
        return block.out_proj(average_similar(values, patches, self.sharpness).flatten(2).mT)


@MODELS.register_module()
class SCCLIPBlock(nn.Module):
    """SC-CLIP (Bai et al., 2024): CLIP's own middle blocks say which patches belong together.

    It also runs on the sum of those blocks' outputs, which have more detail. Unlike the authors,
    we do not replace outlying tokens or add the class token.

    Args:
        sharpness: The factor on the middle block's cosines, as attention. The authors have 3.
    """

    def __init__(self, sharpness: float = 10.0) -> None:
        super().__init__()
        self.sharpness = sharpness

    def taps(self, depth: int) -> range:
        """In a ViT-B these are blocks 3 to 9."""
        return range(depth * 3 // 11, max(depth - 1, 1))

    def forward(self, block: Block) -> Tensor:
        early, middle = (_cosines(one) for one in (block.earlier[0], block.earlier[-2:][0]))
        lead = middle - middle.mean((1, 2), keepdim=True)
        is_low = lead < lead.amax(2, keepdim=True).clamp(max=0)
        by_likeness = (self.sharpness * lead).masked_fill(is_low, -torch.inf).softmax(2)[:, None]

        def attend(tokens: Tensor) -> Tensor:
            k, v = (block.heads(part, tokens) for part in 'kv')
            return F.scaled_dot_product_attention(k, k, v) + by_likeness @ v

        last = _average_alike(block.tokens[:, block.prefix :], middle)
        values = (attend(last) + attend(torch.stack([*block.earlier]).sum(0))) / 2
        return block.out_proj(_average_alike(values.transpose(1, 2).flatten(2), early))


def _cosines(patches: Tensor) -> Tensor:
    unit = F.normalize(patches, dim=2)
    return unit @ unit.mT


def _average_alike(patches: Tensor, cosines: Tensor) -> Tensor:
    """Replace each patch by the weighted mean of those that have a cosine of 0.4 with it.

    The cut is a short ramp, so that rounding in 16 bits cannot switch a patch on or off.
    """
    return F.normalize(cosines * ((cosines - 0.375) / 0.05).clamp(0, 1), p=1, dim=2) @ patches


_SHORT_NAMES = {
    'catseg': 'CATSegBlock',
    'maskclip': 'MaskCLIPBlock',
    'sclip': 'SCLIPBlock',
    'clearclip': 'ClearCLIPBlock',
    'naclip': 'NACLIPBlock',
    'proxyclip': 'ProxyCLIPBlock',
    'scclip': 'SCCLIPBlock',
}


def build_last_block(config: str | Mapping) -> nn.Module:
    """Build a last block from its config, its registered type, or the short name of one of ours."""
    if isinstance(config, Mapping):
        return build(config)
    kind = _SHORT_NAMES.get(config, config) if isinstance(config, str) else None
    if kind not in MODELS.module_dict:
        raise InputError(
            f'last_block is one of {", ".join(_SHORT_NAMES)}, or a registered type that '
            f'custom_imports has imported, not {config!r}.'
        )
    return build({'type': kind})
