"""The fast baseline."""

from collections.abc import Mapping, Sequence

from mmseg.registry import MODELS
from torch import Tensor

from hyro_mmseg._cost_volume import cost_volume
from hyro_mmseg.models.decode_heads.base import OpenVocabHead


@MODELS.register_module()
class CosineHead(OpenVocabHead):
    """The cost volume times ``logit_scale``, on the backbone's grid. It has no parameters.

    ``in_channels`` is not needed; it is accepted so that a config can swap heads by ``type``.
    """

    def __init__(
        self,
        in_channels: Sequence[int] | None = None,
        logit_scale: float = 30.0,
        loss_decode: Mapping | None = None,
    ) -> None:
        super().__init__(loss_decode)
        self.logit_scale = logit_scale

    def forward(self, features: Sequence[Tensor], text: Tensor) -> Tensor:
        return self.logit_scale * cost_volume(features[-1], text)
