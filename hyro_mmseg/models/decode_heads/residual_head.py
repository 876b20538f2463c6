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

    ``cost_scale`` is 50 by default, and is saved with the weights. A checkpoint of a plain
    ``CATSegHead`` with the same arguments loads too, and gives the logits that it gave there.
    """

    optional_keys = ('cost_scale',)

    def __init__(
        self, in_channels: Sequence[int], *, cost_scale: float | None = None, **kwargs: Any
    ) -> None:
        start = _USUAL_SCALE if cost_scale is None else float(cost_scale)
        super().__init__(in_channels, cost_scale=start, **kwargs)
        del self.cost_scale
        self.register_buffer('cost_scale', torch.tensor(start))
        self._plain_scale = float(cost_scale or 0)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        state_dict.setdefault(f'{prefix}cost_scale', torch.tensor(self._plain_scale))
        super()._load_from_state_dict(state_dict, prefix, *args)
