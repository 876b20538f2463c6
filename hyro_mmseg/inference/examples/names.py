"""Telling whether a region would be called what an example would.

Trousers look somewhat like a skirt, and a tail light like a headlight, but other words fit them.
"""

import math
from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hyro_mmseg.inference.examples.patches import Patches, marks_on
from hyro_mmseg.inference.objects.looks import Looks
from hyro_mmseg.inference.objects.sam import enlarge, to_logits, trimmed
from hyro_mmseg.io.samples import Sample
from hyro_mmseg.results.instance import Instance

_DOUBT_PER_LOGIT, _USUAL_DOUBT = 0.15, 0.25
_LOOK_SHARE = 0.75  # in the doubt, beside the patches' own
_LEAST_VIEW = 0.25  # of the photo's side. Seen alone, a small part is only a blur.


class Namer:
    """Names regions by the everyday words, from their patches and from a close look.

    Args:
        words: As ``Describer.everyday``. Without them, every region has the usual doubt.
    """

    def __init__(self, words: Tensor | None, looks: Looks | None) -> None:
        self._words, self._looks = words, looks
        self._known: WeakKeyDictionary[Sample, Tensor] = WeakKeyDictionary()

    def doubt(
        self,
        pixels: np.ndarray,
        patches: Patches,
        examples: Sequence[Sample],
        seen: Mapping[str, Patches],
        shares: Tensor,
    ) -> Tensor:
        """Give ``(views, 1)`` from 0 to 1: how far a region's name is from the nearest example's.

        Args:
            seen: The patches of each example's photo, by its hash.
            shares: ``(views, patches)``, how much each patch belongs to its view's region.
        """
        if self._words is None:
            return shares.new_full((len(shares), 1), _USUAL_DOUBT)
        for one in examples:
            if one not in self._known:
                own = seen[key := one.hashes[0]]
                self._known[one] = self._name(one.pixels, own, marks_on(own, [one], key)[:1] ** 2)
        theirs = torch.cat([self._known[one] for one in examples], dim=1)
        # The words that name the region fall short of an example's best word by so many logits.
        lost = -(self._name(pixels, patches, shares).softmax(2) @ theirs.mT)
        lost = lost[0].lerp(lost[-1], _LOOK_SHARE)
        return (_DOUBT_PER_LOGIT * lost.amin(1, keepdim=True)).clamp(max=1)

    def _name(self, pixels: np.ndarray, patches: Patches, shares: Tensor) -> Tensor:
        """Give logits up to 0 as ``(ways of seeing, views, words)``."""
        assert self._words is not None
        ways = [F.normalize((shares[:, None] @ patches.dense)[:, 0], dim=1)]
        if self._looks:
            piece = _best_piece(shares[0], pixels)
            ways.append(self._looks.embed(pixels, piece, _LEAST_VIEW)[None])
        logits = torch.stack(ways) @ self._words.T
        return logits - logits.amax(2, keepdim=True)


def _best_piece(shares: Tensor, pixels: np.ndarray) -> Instance:
    """The connected part of a region that has its best patch."""
    grid = shares.view(math.isqrt(len(shares)), -1).cpu().numpy()
    ids = cv2.connectedComponents((grid > grid.max() / 4).view(np.uint8))[1]
    box, crop = trimmed(*enlarge(to_logits(ids == ids.flat[grid.argmax()]), pixels.shape[:2]))
    return Instance('', None, 1.0, box, crop, pixels.shape[:2])
