"""Faster arithmetic for the image encoders and the head: shorter numbers, and better kernels."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from hyro_mmseg.errors import InputError
from hyro_mmseg.utils.compiler import is_compiling
from hyro_mmseg.utils.int8 import has_int8, use_int8

_CAN_REDISPATCH = hasattr(torch.overrides, 'redispatch_function')  # Older torch cannot.


def fastest_precision(device: torch.device) -> str:
    """The fastest arithmetic that a device has, of those that hardly change the labels."""
    if device.type == 'cuda':
        return 'bfloat16' if is_native('bfloat16', device) else 'float16'
    faster = ('int8', 'bfloat16') if device.type == 'cpu' else ()
    return next((precision for precision in faster if is_native(precision, device)), 'float32')


def run_in(precision: str, module: Callable, *inputs: Any) -> Any:
    """``module(*inputs)``, computed in that type. Reduced outputs come back in float32."""
    if precision in ('float32', 'int8'):  # Layers in int8 take and give float32.
        return module(*inputs)
    device = inputs[-1].device.type
    unfused = (precision, device) == ('bfloat16', 'cpu') and not torch.cpu._is_amx_tile_supported()
    attention = UnfusedAttention() if unfused else nullcontext()
    with torch.autocast(device, getattr(torch, precision)), attention:
        outputs = module(*inputs)
    return outputs.float() if torch.is_tensor(outputs) else tuple(x.float() for x in outputs)


def store_in(precision: str, encoders: Iterable[nn.Module]) -> None:
    """Convert frozen encoders' weights for :func:`run_in`, which would do so for every image."""
    for encoder in encoders if precision != 'float32' else ():
        if precision == 'int8':
            use_int8(encoder)
        else:
            encoder.to(getattr(torch, precision))


def check_precision(precision: str, device: torch.device) -> None:
    """Refuse arithmetic that a device cannot do, and warn of any that it only imitates."""
    if is_native(precision, device):
        return
    if precision == 'int8':
        raise InputError('int8 needs torch 2.6 and an x86 CPU with AVX2. Leave the precision out.')
    warnings.warn(
        f'This {"CPU" if device.type == "cpu" else "GPU"} has no {precision} arithmetic, so '
        f'{precision} will be slower than float32, perhaps many times.',
        stacklevel=1,
    )


def is_native(precision: str, device: torch.device) -> bool:
    """Whether the device has instructions for that type, as far as torch can tell."""
    if precision == 'int8':
        return device.type == 'cpu' and has_int8()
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


class UnfusedAttention(TorchFunctionMode):
    """Within this block, attention without gradients is a product, a softmax and a product.

    Without AMX, torch's fused kernel is slower in bfloat16 than in float32, where plain products
    are twice as fast. All calls keep their scores in one buffer, since new pages for each would
    take longer than the arithmetic.
    """

    def __init__(self) -> None:
        super().__init__()
        self._buffer = torch.empty(0, dtype=torch.bfloat16)

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.is_grad_enabled() or is_compiling():
            return func(*args, **kwargs)
        if func is F.scaled_dot_product_attention and _is_plain(*args, **kwargs):
            return self._attend(*args, **kwargs)
        if func is F.multi_head_attention_forward and _CAN_REDISPATCH:
            # Torch leaves the mode for the length of this call, which has the attention in it.
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        return func(*args, **kwargs)

    def _attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        *_: Any,
        scale: float | None = None,
        **__: Any,
    ) -> Tensor:
        q, k, v = (x.reshape(-1, *x.shape[-2:]) for x in (query, key, value))
        scores = self._buffer.resize_(*q.shape[:2], k.shape[1])
        torch.bmm(q * (q.shape[-1] ** -0.5 if scale is None else scale), k.mT, out=scores)
        if attn_mask is not None:
            scores.view(*query.shape[:-1], -1).add_(attn_mask)
        return (torch.softmax(scores, -1, out=scores) @ v).view(*query.shape[:-1], -1)


def _is_plain(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    *others: Any,
    scale: float | None = None,
    **options: Any,
) -> bool:
    """Whether those arguments ask for self-attention in bfloat16, with at most an added mask."""
    return (
        query.dtype == key.dtype == value.dtype == torch.bfloat16
        and query.shape == key.shape == value.shape
        and (attn_mask is None or attn_mask.is_floating_point())
        and not any((*others, *options.values()))
    )
