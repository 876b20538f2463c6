"""The cost volume that every head starts from."""

import torch
import torch.nn.functional as F
from torch import Tensor

DROPPED_LOGIT = -100.0
"""What a head returns for a prompt whose cost was too low for it to be decoded."""


def cost_volume(dense: Tensor, text: Tensor) -> Tensor:
    """Cosines ``(B, N, h, w)`` of each patch of ``(B, D, h, w)`` with each row of ``(N, D)``."""
    # CLIP's cosines differ in the third digit, which half precision would round away.
    dtype = torch.promote_types(dense.dtype, torch.float32)
    with torch.autocast(dense.device.type, enabled=False):
        dense, text = (F.normalize(x.to(dtype), dim=1) for x in (dense, text))
        return torch.einsum('bdhw,nd->bnhw', dense, text)
