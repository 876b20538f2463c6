"""Which words a model can be trusted with."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hyro_mmseg._words.closeness import NEAR_TRAINED
from hyro_mmseg.errors import first_few
from hyro_mmseg.vocabulary import Vocabulary


class Familiarity:
    """Find the classes that are far from every word that a model was trained on.

    Encoders that were pretrained apart agree only near the words that the necks saw.
    """

    def __init__(self, backbone: Any, trained_on: Sequence[str]) -> None:
        self._backbone, self._trained_on = backbone, trained_on
        self._last: dict[Vocabulary, tuple[str, ...]] = {}

    def warning(self, vocabulary: Vocabulary) -> str:
        """Word a warning about the :meth:`far_classes`, or return ``''``."""
        if not (far := self.far_classes(vocabulary)):
            return ''
        message = (
            f'Far from every word that this model was trained on, so likely to be mislabelled: '
            f'{first_few(map(repr, far), 10)}. The model hyro-siglip2 knows many more.'
        )
        if vocabulary.background is not None and vocabulary.names[vocabulary.background] in far:
            message += ' For a background class, use the background option.'
        return message

    def far_classes(self, vocabulary: Vocabulary) -> tuple[str, ...]:
        """The names of the classes that have no prompt near a trained one."""
        far = self._last.get(vocabulary)
        if far is None:
            far = self._judge(vocabulary)
            self._last = {vocabulary: far}
        return far

    @torch.inference_mode()
    def _judge(self, vocabulary: Vocabulary) -> tuple[str, ...]:
        if self._backbone.aligned or not self._trained_on:
            return ()
        if set(vocabulary.prompts) <= set(self._trained_on):
            return ()
        cosines = (self._embed(vocabulary.prompts) @ self._trained.T).amax(1).tolist()
        near = {
            v for v, cosine in zip(vocabulary.votes, cosines, strict=True) if cosine >= NEAR_TRAINED
        }
        return tuple(name for index, name in enumerate(vocabulary.names) if index not in near)

    @cached_property
    def _trained(self) -> Tensor:
        return self._embed(self._trained_on)

    def _embed(self, prompts: Sequence[str]) -> Tensor:
        return F.normalize(self._backbone.encode_text(prompts), dim=1)
