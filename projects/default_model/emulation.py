"""Reduced precision at float32's speed, to measure its accuracy on a CPU that lacks the type."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_PRODUCTS = re.compile('mm|linear|conv|attention|matmul')
_REDUCED = (torch.bfloat16, torch.float16)


class EmulatedProducts(TorchDispatchMode):
    """Sum the products of reduced values in float32 and round the result, as the hardware does."""

    def __torch_dispatch__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        inputs = args, kwargs or {}
        reduced = [x.dtype for x in tree_leaves(inputs) if getattr(x, 'dtype', None) in _REDUCED]
        if not (reduced and _PRODUCTS.search(func.__name__)):
            return func(*args, **inputs[1])
        wide, named = tree_map_only(
            torch.Tensor, lambda x: x.float() if x.dtype in _REDUCED else x, inputs
        )
        result = func(*wide, **named)
        if 'out' in named:
            return inputs[1]['out'].copy_(result)
        return tree_map_only(torch.Tensor, lambda x: x.to(reduced[0]), result)
