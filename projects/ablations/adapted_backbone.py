"""HyRo's adapters on an image tower from ``transformers``."""

from collections.abc import Mapping
from typing import Any

from mmseg.registry import MODELS
from torch import Tensor, nn
from torch.nn.utils import parametrize

from hyro_mmseg import HyRoTransform, InputError, PairedBackbone
from hyro_mmseg.geometry import solved_together

_QKV = ('q_proj', 'k_proj', 'v_proj', 'query', 'key', 'value')  # The names vary by release.


@MODELS.register_module()
class AdaptedPairedBackbone(PairedBackbone):
    """A ``PairedBackbone`` in which each row of q, k and v goes through its matrix's transform.

    Args:
        transform: The settings of ``HyRoTransform``.
        **towers: Those of ``PairedBackbone``.
    """

    def __init__(self, transform: Mapping | None = None, **towers: Any) -> None:
        super().__init__(**towers)
        layers = [
            layer
            for name, layer in self.image_tower.named_modules()
            if isinstance(layer, nn.Linear) and name.rpartition('.')[2] in _QKV
        ]
        if len(layers) != 3 * self.image_tower.config.num_hidden_layers:
            raise InputError(f'{self.source}: the image tower has no separate q, k and v layers.')
        for layer in layers:
            adapter = HyRoTransform(layer.in_features, **(transform or {}))
            parametrize.register_parametrization(layer, 'weight', adapter, unsafe=True)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        with solved_together(self.image_tower):
            return super().forward(images)
