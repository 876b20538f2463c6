"""What the segmentor expects of a head."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from mmengine.model import BaseModule
from torch import Tensor

from hyro_mmseg.models.losses.mmseg_losses import build_loss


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
