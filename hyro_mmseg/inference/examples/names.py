"""Telling whether a region would be called what an example would.

Trousers look somewhat like a skirt, and a tail light like a headlight, but other words fit them.
"""

import math
from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hyro_mmseg.inference.examples.patches import Patches, marks_on
from hyro_mmseg.inference.objects.looks import Looks
from hyro_mmseg.inference.objects.sam import enlarge, largest_piece, trimmed
from hyro_mmseg.io.samples import Sample
from hyro_mmseg.results.instance import Instance

LEAST_DOUBT, MOST_DOUBT = -0.2, 1.0
# The doubt of a region that has an example's very name, and what each lost logit adds to it.
_BY_A_LOOK, _BY_PATCHES = (LEAST_DOUBT, 0.18), (0.2, 0.12)


class Namer:
    """Names regions by the everyday words: from a close look, or else from their patches.

    Args:
        words: As ``Describer.everyday``. Without them, all regions have one name.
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
        """Give ``(views, 1)``: how much better than usual a region of each view must fit.

        That grows with what the words that name the region lose on the nearest of the examples.

        Args:
            seen: The patches of each example's photo, by its hash.
            shares: ``(views, patches)``, how much each patch belongs to the region.
        """
        if self._words is None:
            return shares.new_full((len(shares), 1), _BY_PATCHES[0])
        for one in examples:
            if one not in self._known:
                own = seen[key := one.hashes[0]]
                self._known[one] = self._name(one.pixels, own, marks_on(own, [one], key)[:1] ** 2)
        theirs = torch.cat([self._known[one] for one in examples])
        lost = -(self._name(pixels, patches, shares).softmax(1) @ theirs.T).amax(1, keepdim=True)
        least, per_logit = _BY_A_LOOK if self._looks else _BY_PATCHES
        return (least + per_logit * lost).clamp(max=MOST_DOUBT)

    def _name(self, pixels: np.ndarray, patches: Patches, shares: Tensor) -> Tensor:
        """Give the words' logits, up to 0, for a region ``(views, patches)`` of each view."""
        assert self._words is not None
        if self._looks:
            embedded = self._looks.embed(pixels, _main_piece(shares[0], pixels))[None]
        else:
            embedded = F.normalize((shares[:, None] @ patches.dense)[:, 0], dim=1)
        logits = embedded @ self._words.T
        return logits - logits.amax(1, keepdim=True)


def _main_piece(shares: Tensor, pixels: np.ndarray) -> Instance:
    grid = shares.view(math.isqrt(len(shares)), -1).cpu().numpy()
    logits = np.where(largest_piece(grid > grid.max() / 4), 1, -1).astype(np.float32)
    box, crop = trimmed(*enlarge(logits, pixels.shape[:2]))
    return Instance('', None, 1.0, box, crop, pixels.shape[:2])
