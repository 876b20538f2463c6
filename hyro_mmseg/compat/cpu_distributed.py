"""MMEngine's PyTorch launcher and DDP wrapper both take a GPU for granted."""

from typing import Any

import torch
from mmengine.device import get_device
from mmengine.dist import utils as dist_utils
from mmengine.model import MMDistributedDataParallel


def install() -> None:
    """On a machine without an accelerator, join over gloo and leave the model on the CPU."""
    join = dist_utils._init_dist_pytorch
    wrap = MMDistributedDataParallel.__init__

    def join_anywhere(backend: str, init_backend: str = 'torch', **kwargs: Any) -> None:
        if get_device() == 'cpu':
            torch.distributed.init_process_group('gloo', **kwargs)
        else:
            join(backend, init_backend=init_backend, **kwargs)

    def wrap_anywhere(self: MMDistributedDataParallel, *args: Any, **kwargs: Any) -> None:
        if get_device() == 'cpu':
            kwargs.pop('device_ids', None)
        wrap(self, *args, **kwargs)

    dist_utils._init_dist_pytorch = join_anywhere
    MMDistributedDataParallel.__init__ = wrap_anywhere
