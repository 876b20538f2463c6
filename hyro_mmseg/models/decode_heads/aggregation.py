"""CAT-Seg's cost aggregation, across space and across classes.

It works on one view's embedded cost, channels last: ``(N, H, W, C)``. Queries and keys are linear
maps of ``[x; guidance]``. The guidance's half of that map is the same for every class (or every
position), so it is computed once and added.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hyro_mmseg.errors import InputError
from hyro_mmseg.models.decode_heads.chunks import Chunks


class GuidedProjection(nn.Module):
    """Queries and keys from features and guidance together, values from the features alone."""

    def __init__(self, channels: int, guidance_channels: int, num_heads: int) -> None:
        super().__init__()
        self.channels, self.num_heads = channels, num_heads
        self.q = nn.Linear(channels + guidance_channels, channels)
        self.k = nn.Linear(channels + guidance_channels, channels)
        self.v = nn.Linear(channels, channels)

    def steer(self, guidance: Tensor) -> tuple[Tensor, Tensor]:
        """What the guidance and the biases add to the queries and to the keys."""
        q, k = (F.linear(guidance, m.weight[:, self.channels :], m.bias) for m in (self.q, self.k))
        return q, k

    def forward(self, x: Tensor, steering: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
        """Map ``(..., L, C)`` to queries, keys and values, each ``(..., heads, L, C / heads)``."""
        q = F.linear(x, self.q.weight[:, : self.channels]) + steering[0]
        k = F.linear(x, self.k.weight[:, : self.channels]) + steering[1]
        return tuple(
            t.unflatten(-1, (self.num_heads, -1)).transpose(-3, -2) for t in (q, k, self.v(x))
        )


def _mlp(channels: int, ratio: int, activation: nn.Module) -> nn.Sequential:
    hidden = ratio * channels
    return nn.Sequential(nn.Linear(channels, hidden), activation, nn.Linear(hidden, channels))


class WindowBlock(nn.Module):
    """A pre-norm Swin block with guidance and without position bias."""

    def __init__(
        self, channels: int, num_heads: int, mlp_ratio: int, window: int, shift: int
    ) -> None:
        super().__init__()
        self.window, self.shift = window, shift
        self.norm1 = nn.LayerNorm(channels)
        self.qkv = GuidedProjection(channels, channels, num_heads)
        self.proj = nn.Linear(channels, channels)
        self.norm2 = nn.LayerNorm(channels)
        self.mlp = _mlp(channels, mlp_ratio, nn.GELU())

    def forward(self, x: Tensor, guidance: Tensor, chunks: Chunks) -> Tensor:
        """``x`` is ``(N, H, W, C)`` and ``guidance`` is ``(H, W, C)``."""
        height, width = x.shape[1:3]
        if height % self.window or width % self.window:
            raise InputError(
                f'window_size={self.window} does not divide the {height} x {width} grid.'
            )
        # As in Swin, a grid of one window is not shifted.
        shift = self.shift if max(height, width) > self.window else 0
        order = self._window_order(height, width, shift, x.device)
        mask = self._mask(order, height, width, shift) if shift else None
        steering = self.qkv.steer(guidance.flatten(0, 1)[order])
        return chunks.map(self._run, x, order, mask, steering)

    def _run(
        self, x: Tensor, order: Tensor, mask: Tensor | None, steering: tuple[Tensor, Tensor]
    ) -> Tensor:
        windows = x.flatten(1, 2).index_select(1, order.flatten()).unflatten(1, order.shape)
        # Fused attention takes four axes, so windows and heads share one.
        q, k, v = (t.flatten(1, 2) for t in self.qkv(self.norm1(windows), steering))
        mixed = F.scaled_dot_product_attention(q, k, v, None if mask is None else mask.to(q.dtype))
        mixed = mixed.unflatten(1, (len(order), -1)).transpose(2, 3).flatten(-2)
        windows = windows + self.proj(mixed)
        windows = windows + self.mlp(self.norm2(windows))
        return windows.flatten(1, 2).index_select(1, order.flatten().argsort()).view(x.shape)

    def _window_order(self, height: int, width: int, shift: int, device: torch.device) -> Tensor:
        """The flat positions in each window, ``(windows, window²)``."""
        size = self.window
        grid = torch.arange(height * width, device=device).view(height, width)
        grid = grid.roll((-shift, -shift), (0, 1))
        return grid.view(-1, size, width // size, size).transpose(1, 2).reshape(-1, size * size)

    def _mask(self, order: Tensor, height: int, width: int, shift: int) -> Tensor:
        """Swin's penalty between the positions that the shift wrapped around and the others."""
        region = 2 * (order // width < shift) + (order % width < shift)
        apart = region[:, :, None] != region[:, None, :]
        return -100.0 * apart.repeat_interleave(self.qkv.num_heads, dim=0)[None]


class SpatialAggregation(nn.Module):
    """Each class on its own: attention within windows, then within shifted windows."""

    def __init__(self, channels: int, num_heads: int, mlp_ratio: int, window: int) -> None:
        super().__init__()
        self.guidance_norm = nn.LayerNorm(channels)
        self.blocks = nn.ModuleList(
            WindowBlock(channels, num_heads, mlp_ratio, window, shift) for shift in (0, window // 2)
        )

    def forward(self, x: Tensor, guidance: Tensor, chunks: Chunks) -> Tensor:
        guidance = self.guidance_norm(guidance)
        for block in self.blocks:
            x = block(x, guidance, chunks)
        return x


class ClassAggregation(nn.Module):
    """Each position on its own: linear attention across the classes.

    Fewer than ``pad_to`` classes are filled up with copies of a learned token. The copies are all
    alike, so one stands for them, with its key counted once for each.
    """

    def __init__(
        self, channels: int, num_heads: int, mlp_ratio: int, pad_to: int, train_pooling: int
    ) -> None:
        super().__init__()
        self.pad_to, self.train_pooling = pad_to, train_pooling
        self.padding_token = nn.Parameter(torch.zeros(channels))
        self.padding_guidance = nn.Parameter(torch.zeros(channels))
        self.norm1 = nn.LayerNorm(channels)
        self.qkv = GuidedProjection(channels, channels, num_heads)
        self.norm2 = nn.LayerNorm(channels)
        self.mlp = _mlp(channels, mlp_ratio, nn.ReLU())

    def forward(self, x: Tensor, guidance: Tensor, chunks: Chunks) -> Tensor:
        """``x`` is ``(N, H, W, C)`` and ``guidance`` is ``(N, C)``."""
        count, height, width, _ = x.shape
        pooling = self.train_pooling if self.training else 1
        p = x.permute(0, 3, 1, 2)
        p = F.avg_pool2d(p, pooling) if pooling > 1 else p

        # With no copies the padding still takes part, times 0: DDP needs a gradient for it.
        token = self.norm1(self.padding_token)[None]
        _, key, value = self.qkv(token, self.qkv.steer(self.padding_guidance))
        key = _feature_map(key) * max(0, self.pad_to - count)

        positions = replace(chunks, size=max(1, chunks.size * height * width // count))
        tokens = p.flatten(2).permute(2, 0, 1)
        tokens = positions.map(self._run, tokens, self.qkv.steer(guidance), key, value)
        p = tokens.permute(1, 2, 0).unflatten(2, p.shape[2:])
        if pooling > 1:
            p = F.interpolate(p, (height, width), mode='bilinear', align_corners=True)
        return x + p.permute(0, 2, 3, 1)  # p holds x too: the authors count it twice.

    def _run(
        self, p: Tensor, steering: tuple[Tensor, Tensor], padding_key: Tensor, padding_value: Tensor
    ) -> Tensor:
        p = p.contiguous()
        q, k, v = self.qkv(self.norm1(p), steering)
        # Sums over hundreds of classes overflow in half precision.
        with torch.autocast(p.device.type, enabled=False):
            q, k = _feature_map(q), _feature_map(k)
            summary = k.mT @ v.to(k.dtype) + padding_key.mT * padding_value
            total = k.sum(-2, keepdim=True) + padding_key
            mixed = (q @ summary) / ((q * total).sum(-1, keepdim=True) + 1e-6)
        p = p + mixed.transpose(1, 2).flatten(-2).to(p.dtype)
        return p + self.mlp(self.norm2(p))


def _feature_map(x: Tensor) -> Tensor:
    return F.elu(x.to(torch.promote_types(x.dtype, torch.float32))) + 1


class AggregationLayer(nn.Module):
    """Spatial aggregation, then class aggregation."""

    def __init__(self, spatial: SpatialAggregation, classes: ClassAggregation) -> None:
        super().__init__()
        self.spatial, self.classes = spatial, classes

    def forward(
        self, x: Tensor, image_guidance: Tensor, text_guidance: Tensor, chunks: Chunks
    ) -> Tensor:
        return self.classes(self.spatial(x, image_guidance, chunks), text_guidance, chunks)
