"""A close look at one object, which tells how well some words fit it."""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hyro_mmseg.inference.words.concepts import concept_tree
from hyro_mmseg.models.backbones.siglip import SigLIPBackbone
from hyro_mmseg.models.segmentor import Segmentor
from hyro_mmseg.results.instance import Instance
from hyro_mmseg.vocabulary import Vocabulary, is_word

_MARGIN = 0.15  # on each side of an object, as a share of its longer side
_OUTSIDE = 0.01  # the weight in pooling of a patch that is not on the object
_BLUR = 0.025  # of the crop's side


class Looks:
    """Embeds objects and phrases with SigLIP: the model's own, or else the default model's."""

    def __init__(self, model: Segmentor) -> None:
        own, self._model, self._device = model.backbone, model, model.device
        self._siglip = own if isinstance(own, SigLIPBackbone) else SigLIPBackbone()
        self._siglip.image_tower.to(self._device)

    def cosines(
        self, pixels: np.ndarray, objects: Sequence[Instance], phrases: Sequence[str]
    ) -> np.ndarray:
        """Compare each object with each phrase, in two views, giving ``(objects, 2, phrases)``.

        One view has the object in its surroundings. In the other, those are grey and blurred.
        """
        crops = (self._crop(pixels, one) for one in objects)
        seen = torch.stack([self.encode(np.stack([c, _alone(c, mask)]), mask) for c, mask in crops])
        text = self._siglip.encode_text([f'a photo of {phrase}.' for phrase in phrases])
        return (seen @ F.normalize(text.float(), dim=1).to(seen.device).T).cpu().numpy()

    def leads(self, vocabulary: Vocabulary, seen: Tensor, labels: Sequence[int]) -> np.ndarray:
        """Say how much better a class's best word fits each embedding than other words do.

        The model must have SigLIP as its own backbone.

        Returns:
            ``(n, 2)``: the lead in cosine over all other words, and that over unlike ones. A look
            may well call a coat a cape, so the second leaves out words of the same broad kind.
        """
        rows = [row for row, prompt in enumerate(vocabulary.prompts) if is_word(prompt)]
        words = tuple(vocabulary.prompts[row] for row in rows)
        text, classes = self._model.embed_prompts(words), np.take(vocabulary.class_of_prompt, rows)
        cosines = (seen @ F.normalize(text.float(), dim=1).T).cpu().numpy()
        is_own = np.array(labels)[:, None] == classes
        kinds = np.array([_broad_kind(word) for word in words])
        is_unlike = ~is_own & (kinds[is_own.argmax(1), None] != kinds)
        own, *others = (cosines.max(1, where=m, initial=-1) for m in (is_own, ~is_own, is_unlike))
        return (own - np.array(others)).T

    def embed(self, pixels: np.ndarray, one: Instance, least: float = 0) -> Tensor:
        """Give an object's unit embedding. The view spans at ``least`` that share of the photo."""
        crop, mask = self._crop(pixels, one, least)
        return self.encode(crop[None], mask)[0]

    def encode(self, views: np.ndarray, mask: np.ndarray) -> Tensor:
        """Give unit embeddings of RGB ``(V, S, S, 3)``, pooled over the patches of a mask."""
        tower = self._siglip.image_tower
        images = torch.tensor(views, device=self._device).permute(0, 3, 1, 2) / 127.5 - 1
        patches, head = tower(images, [tower.depth - 1])[0].transpose(0, 1), tower.head
        shares = cv2.resize(mask, (tower.grid_size,) * 2, interpolation=cv2.INTER_AREA)
        weights = patches.new_tensor(shares / max(shares.max(), _OUTSIDE)).clamp(min=_OUTSIDE)
        probe = head.probe.expand(1, len(views), -1)
        pooled = head.attention(probe, patches, patches, attn_mask=weights.log().view(1, -1))[0][0]
        return F.normalize((pooled + head.mlp(head.layernorm(pooled))).float(), dim=1)

    def _crop(
        self, pixels: np.ndarray, one: Instance, least: float = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Cut out a square around an object, and its mask, at the size that SigLIP takes."""
        side, (start, end) = self._siglip.image_tower.image_size, np.reshape(one.box, (2, 2))
        wanted = max((1 + 2 * _MARGIN) * (end - start).max(), least * max(one.shape), 1)
        size = np.minimum(wanted, one.shape[::-1]).astype(int)
        left, top = np.clip((start + end - size) // 2, 0, one.shape[::-1] - size)
        window = np.s_[top : top + size[1], left : left + size[0]]
        method = cv2.INTER_AREA if size.max() > side else cv2.INTER_CUBIC
        crop = cv2.resize(pixels[window], (side, side), interpolation=method)
        return crop, cv2.resize(one.mask[window].astype(np.float32), (side, side))


def has_siglip(model: Segmentor) -> bool:
    """Whether a close look needs no further download."""
    return isinstance(model.backbone, SigLIPBackbone)


@cache
def _broad_kind(word: str) -> str:
    """Give ``clothing`` for a coat, and the word itself if the tree lacks it."""
    tree = concept_tree()
    return tree.lineage(concept)[-1] if (concept := tree.find_noun(word)) else word


def _alone(crop: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Make all but the object grey and blurred."""
    grey = cv2.GaussianBlur(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), (0, 0), _BLUR * len(crop))
    return np.where(mask[..., None] > 0.5, crop, grey[..., None])
