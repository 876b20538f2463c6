"""Describing each patch of a photo, so that patches of the same kind of thing are alike."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hyro_mmseg.io.samples import Sample
from hyro_mmseg.models.decode_heads.base import Features, on_grid
from hyro_mmseg.models.query import read_templates, shipped_embeddings
from hyro_mmseg.models.segmentor import Segmentor

_MEANING_WEIGHT = 0.3**0.5  # of each kind of word, beside 1 for the look
_EVERYDAY_SHARPNESS = 2.0  # times the model's own
_EVERYDAY_WIDTH = 256  # A random projection to this width keeps the cosines, and saves time.


class Patches(NamedTuple):
    """Unit vectors ``(views, patches, channels)``. A model may lack either kind of word.

    Attributes:
        look: The last tap, which in the shipped models is DINOv2's.
        trained: How likely each of the trained words is. All dogs are alike in this, whatever
            their breed, but so are all the parts of a car.
        everyday: The same for the words of the tree of concepts, which do name parts.
        dense: SigLIP's own embedding, by which a whole region can be named.
    """

    look: Tensor
    trained: Tensor
    everyday: Tensor
    dense: Tensor

    def joined(self) -> Tensor:
        meanings = _MEANING_WEIGHT * self.trained, _MEANING_WEIGHT * self.everyday
        return torch.cat([self.look, *meanings], dim=-1)


class Describer:
    """Turns a model's features into :class:`Patches`.

    Attributes:
        everyday: ``(words, channels)``, which gives those words' logits, if the model has them.
    """

    def __init__(self, model: Segmentor) -> None:
        self._trained = self.everyday = None
        if (blend := model.zero_shot) is None:
            return
        self._trained = blend.logit_scale * blend.words.float()
        words = shipped_embeddings(model.backbone, read_templates(model.template))
        if words is not None:
            spread = (blend.words - blend.words.mean(0)).norm(dim=1).mean()
            scale = _EVERYDAY_SHARPNESS * blend.logit_scale * spread
            self.everyday = scale * blend.centred(words.to(model.device))
            seeded = torch.Generator().manual_seed(0)
            projection = torch.randn(len(words), _EVERYDAY_WIDTH, generator=seeded, device='cpu')
            self._projection = projection.to(self.everyday)

    def __call__(self, features: Features) -> Patches:
        tap = features.levels[-2:][0]
        look = _unit_rows(on_grid(tap.float(), features.dense))
        trained = everyday = look[..., :0]
        dense = _unit_rows(features.dense)
        if self._trained is not None:
            trained = _root_shares(_unit_rows(features.levels[-1]) @ self._trained.T)
        if self.everyday is not None:
            everyday = _root_shares(dense @ self.everyday.T)
            everyday = F.normalize(everyday @ self._projection, dim=-1)
        return Patches(look, trained, everyday, dense)


def marks_on(patches: Patches, samples: Sequence[Sample], key: str) -> Tensor:
    """Give ``(2, patches)``: the union of the marks of those samples that are of that photo."""
    count = patches.look.shape[1]
    marks = [torch.zeros(2, count)]
    for one in samples:
        if one.hashes[0] == key:
            shares = torch.tensor(one.marks) / 255
            marks.append(F.adaptive_avg_pool2d(shares, math.isqrt(count)).flatten(1))
    return torch.stack(marks).amax(0).to(patches.look)


def _unit_rows(level: Tensor) -> Tensor:
    return F.normalize(level.float().flatten(2).mT, dim=-1)


def _root_shares(logits: Tensor) -> Tensor:
    """The square roots of a softmax. Fainter ones than these would be denormal, and slow."""
    return F.normalize(((logits - logits.amax(-1, keepdim=True)) / 2).clamp(min=-15).exp(), dim=-1)
