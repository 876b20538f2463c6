"""What the segmentor expects of a head, and the cost volume that every head starts from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor

from hyro_mmseg.models.losses.mmseg_losses import build_loss


def cost_volume(dense: Tensor, text: Tensor) -> Tensor:
    """Cosines ``(B, N, h, w)`` of each patch of ``(B, D, h, w)`` with each row of ``(N, D)``."""
    # CLIP's cosines differ in the third digit, which half precision would round away.
    dtype = torch.promote_types(dense.dtype, torch.float32)
    with torch.autocast(dense.device.type, enabled=False):
        dense, text = (F.normalize(x.to(dtype), dim=1) for x in (dense, text))
        return torch.einsum('bdhw,nd->bnhw', dense, text)


class OpenVocabHead(BaseModule, ABC):
    """A head with no parameter that depends on the number of classes.

    Attributes:
        optional_keys: Keys of its state dict that a checkpoint may lack.
    """

    optional_keys: tuple[str, ...] = ()

    def __init__(self, loss_decode: Mapping | None = None, init_cfg: dict | None = None) -> None:
        super().__init__(init_cfg)
        self.loss_decode = build_loss(loss_decode or {'type': 'SoftmaxLoss'})

    @abstractmethod
    def forward(self, features: Sequence[Tensor], text: Tensor) -> Tensor:
        """Logits ``(B, N, h, w)`` from NCHW levels, the dense embeddings last, and ``(N, D)``."""
