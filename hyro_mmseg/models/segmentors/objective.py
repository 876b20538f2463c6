"""What the heads are asked in training, and their losses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hyro_mmseg._inference.shortlist import prominence
from hyro_mmseg.errors import InputError
from hyro_mmseg.models.segmentors.targets import Target


@dataclass(frozen=True)
class Objective:
    """The segmentor's ``train_cfg``. By default the decode head sees every prompt.

    Attributes:
        absent_classes: It sees only each picture's own classes, and this many others at random.
        top_prompts: It sees the best prompt of each of the picture's classes, and the likeliest
            others up to this many in all. For the rest, the auxiliary head's logits stand in.
            With ``absent_classes`` too, that many random prompts are added.
        feature_cache_gb: Keep this much of the backbone's output, in memory.
        feature_cache_dir: Keep it in this folder instead, where later runs find it.
    """

    absent_classes: int | None = None
    top_prompts: int | None = None
    feature_cache_gb: float | None = None
    feature_cache_dir: str | None = None

    def __post_init__(self) -> None:
        for name in ('absent_classes', 'top_prompts'):
            if (count := getattr(self, name)) is not None and count < 1:
                raise InputError(f'train_cfg.{name} must be at least 1, or None for all.')
        if self.feature_cache_dir and not self.feature_cache_gb:
            raise InputError('train_cfg.feature_cache_dir needs a size: set feature_cache_gb too.')

    def losses(
        self,
        head: Any,
        auxiliary_head: Any,
        levels: Sequence[Tensor],
        text: Tensor,
        whole: Target,
        seed: int | None,
    ) -> dict[str, Tensor]:
        """One image's losses, from its levels and the embeddings of its whole vocabulary."""
        target = whole
        if self.top_prompts:
            ranks = prominence(levels[-1], text)
            target = whole.top_prompts(ranks, self.top_prompts, self.absent_classes or 0, seed)
        elif self.absent_classes:
            target = whole.sample_classes(self.absent_classes, seed)
        logits = target.class_logits(head(levels, text[target.prompts]))

        auxiliary = {}
        if auxiliary_head is not None:
            coarse = whole.class_logits(auxiliary_head(levels, text))
            loss = auxiliary_head.loss_decode(coarse, whole.labels, whole.class_weights)
            auxiliary['aux.loss'] = loss
            if self.top_prompts and not target.kept.all():
                # To a softmax, the classes that were left out are as good as one.
                rest = coarse[:, ~target.kept].logsumexp(1, keepdim=True)
                rest = F.interpolate(rest, logits.shape[-2:], mode='bilinear')
                logits = torch.cat([logits, rest], dim=1)
        loss = head.loss_decode(logits, target.labels, target.class_weights)
        return {'decode.loss': loss, **auxiliary}
