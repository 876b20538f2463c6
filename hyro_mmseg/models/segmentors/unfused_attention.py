"""Attention as two matrix products, for the CPUs on which that is the faster way in bfloat16."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_CAN_REDISPATCH = hasattr(torch.overrides, 'redispatch_function')  # Older torch cannot.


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
        if torch.is_grad_enabled() or torch.compiler.is_compiling():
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
