"""Running linear layers by oneDNN. On AMD's CPUs, torch's usual library is much slower."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from hyro_mmseg.models.disk_cache import compute_dtype


def linear_by_onednn(inputs: Tensor) -> AbstractContextManager:
    """A block for plain float32 inference on a CPU. Anywhere else it changes nothing."""
    is_traced = getattr(torch.compiler, 'is_compiling', bool)()  # torch 2.1 lacks that function.
    if is_traced or torch.is_grad_enabled() or not inputs.is_cpu:
        return nullcontext()
    is_float32 = inputs.dtype == compute_dtype(inputs.device) == torch.float32
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith('AVX')
    return _Linear() if is_float32 and is_x86 and torch.backends.mkldnn.enabled else nullcontext()


class _Linear(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func is not F.linear or not torch.backends.mkldnn.is_available():
            return func(*args, **kwargs or {})
        inputs, *weights = args
        rows = inputs.flatten(0, -2).to_mkldnn()
        return func(rows, *weights, **kwargs or {}).to_dense().unflatten(0, inputs.shape[:-1])
