"""CAT-Seg's decoder as a correction to the cosine."""

from collections.abc import Sequence
from typing import Any

import torch
from mmseg.registry import MODELS

from hyro_mmseg.models.decode_heads.catseg_head import CATSegHead

_USUAL_SCALE = 50.0


@MODELS.register_module()
class ResidualCATSegHead(CATSegHead):
    """A :class:`CATSegHead` that starts as the cosine head, and learns what to add to it.

    From a random start the decoder must first learn to pass the cost on, and after a short training
    it ranks many classes worse than the cost itself does.

    Unless ``cost_scale`` is given, it is that of the weights that are loaded, or 50 in a new head.
    So a checkpoint of a plain ``CATSegHead`` with the same arguments gives the logits that it gave.
    """

    optional_keys = ('cost_scale',)

    def __init__(
        self, in_channels: Sequence[int], *, cost_scale: float | None = None, **kwargs: Any
    ) -> None:
        start = _USUAL_SCALE if cost_scale is None else float(cost_scale)
        super().__init__(in_channels, cost_scale=start, **kwargs)
        del self.cost_scale
        self.register_buffer('cost_scale', torch.tensor(start))
        self._scale_is_given = cost_scale is not None

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        key = f'{prefix}cost_scale'
        if self._scale_is_given:
            state_dict[key] = self.get_buffer('cost_scale')
        state_dict.setdefault(key, torch.tensor(0.0))
        super()._load_from_state_dict(state_dict, prefix, *args)
