"""Running the image encoders and the head in cheaper arithmetic."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import nn

from hyro_mmseg.models.segmentors.unfused_attention import UnfusedAttention


def run_in(precision: str, module: nn.Module, *inputs: Any) -> Any:
    """``module(*inputs)``, computed in that type. Reduced outputs come back in float32."""
    if precision == 'float32':
        return module(*inputs)
    device = inputs[-1].device.type
    unfused = (precision, device) == ('bfloat16', 'cpu') and not torch.cpu._is_amx_tile_supported()
    attention = UnfusedAttention() if unfused else nullcontext()
    with torch.autocast(device, getattr(torch, precision)), attention:
        outputs = module(*inputs)
    return outputs.float() if torch.is_tensor(outputs) else tuple(x.float() for x in outputs)


def store_in(precision: str, backbone: Any) -> None:
    """Convert the image encoders' weights, which autocast would do again for every image.

    The text encoder stays in float32, so that every precision shares its cached embeddings.
    """
    device = next(backbone.parameters()).device
    if not is_native(precision, device):
        warnings.warn(
            f'This {"CPU" if device.type == "cpu" else "GPU"} has no {precision} arithmetic, so '
            f'{precision} will be slower than float32, perhaps many times.',
            stacklevel=1,
        )
    for tower in getattr(backbone, 'image_towers', list)():
        tower.to(getattr(torch, precision))


def is_native(precision: str, device: torch.device) -> bool:
    """Whether the device has instructions for that type, as far as torch can tell."""
    if device.type == 'cuda':
        return precision != 'bfloat16' or torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type != 'cpu' or precision == 'float32':
        return True
    if precision == 'float16':
        return torch.ops.mkldnn._is_mkldnn_fp16_supported()
    if torch.backends.cpu.get_cpu_capability() == 'AVX512':  # oneDNN emulates it on older ones.
        return torch.cpu._is_avx512_bf16_supported()
    return torch.ops.mkldnn._is_mkldnn_bf16_supported()


@contextmanager
def tf32(enabled: bool) -> Iterator[None]:
    """Within this block, CUDA may or may not round the factors of float32 products to 10 bits."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = enabled
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before
