"""MMSeg's own losses, such as ``DiceLoss``, on an open-vocabulary head."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from torch import Tensor, nn

from hyro_mmseg.errors import InputError
from hyro_mmseg.models.losses.pixel_losses import PixelLoss
from hyro_mmseg.vocabulary import IGNORE_INDEX


def build_loss(config: Mapping | Sequence[Mapping]) -> Any:
    """Build a head's ``loss_decode``: a loss of ours or of MMSeg's, or a list of them to sum."""
    losses = []
    for one in [config] if isinstance(config, Mapping) else config:
        if 'class_weight' in one and one['type'] in ('SoftmaxLoss', 'SigmoidLoss'):
            raise InputError(
                f"{one['type']} takes no class_weight. Use the data set's class_balance, or "
                "MMSeg's CrossEntropyLoss."
            )
        loss = MODELS.build(one)
        losses.append(loss if isinstance(loss, PixelLoss) else MMSegLoss(loss))
    if not losses:
        raise InputError('loss_decode lists no loss.')
    return SummedLoss(losses) if losses[1:] else losses[0]


class MMSegLoss(nn.Module):
    """Call a loss of MMSeg's on the labelled pixels alone, at the size of the labels."""

    def __init__(self, loss: Any) -> None:
        super().__init__()
        self.loss = loss
        self.activation = 'sigmoid' if getattr(loss, 'use_sigmoid', False) else 'softmax'
        if getattr(loss, 'ignore_index', None) == 255:
            loss.ignore_index = IGNORE_INDEX  # DiceLoss would leave out the class with that index.

    def forward(
        self, logits: Tensor, labels: Tensor, class_weights: Tensor | None = None
    ) -> Tensor:
        """Takes what :class:`PixelLoss` takes. The data set's ``class_weights`` are not used."""
        weights = getattr(self.loss, 'class_weight', None)
        if weights is not None and len(weights) != logits.shape[1]:
            raise InputError(
                f'class_weight has {len(weights)} entries, and the head is asked for '
                f'{logits.shape[1]} classes. It needs one for each, and no class sampling.'
            )
        labelled = labels != IGNORE_INDEX
        if not labelled.any():
            return 0 * logits.sum()
        logits = F.interpolate(logits.float(), labels.shape[-2:], mode='bilinear')
        column = logits.transpose(0, 1)[:, labelled][None, :, :, None]
        return self.loss(column, labels[labelled][None, :, None], ignore_index=IGNORE_INDEX)


class SummedLoss(nn.ModuleList):
    """The sum of several losses. The first says how logits become scores."""

    @property
    def activation(self) -> Any:
        return self[0].activation

    def forward(self, *arguments: Tensor | None) -> Tensor:
        return torch.stack([loss(*arguments) for loss in self]).sum()
