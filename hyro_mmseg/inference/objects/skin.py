"""Finding bare skin, since SAM outlines an open shoe together with the foot in it.

A small network reads the skin from the features that SAM has already computed.
``python -m projects.objects fit-skin`` trains it.
"""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from hyro_mmseg.inference.objects.sam import CERTAIN, Sam, SamFeatures, without_specks
from hyro_mmseg.utils.isolation import plain_torch

SKIN_MODEL = Path(__file__).parents[2] / 'assets' / 'skin.safetensors'
_STEEPNESS = 2  # This makes the network's logits about as large as SAM's.
_POSSIBLE, _SURE = -1, 3  # A patch of possible skin counts only if some of it is sure.
_LEAST_LEFT = 0.1  # A mask of which less is left was of a foot or a leg, and all of it goes.


def without_skin(sam: Sam, features: SamFeatures, logits: np.ndarray) -> np.ndarray:
    """Take the bare skin out of the masks ``(n, h, w)`` of an encoded picture."""
    if (skin := find_skin(sam, features)) is None:
        return logits
    skin = cv2.resize(skin, logits.shape[:0:-1])
    patches = cv2.connectedComponents((skin > _POSSIBLE).view(np.uint8))[1]
    # A foot reaches its shoe's outline. What lies wholly within that may be a tassel.
    outside = np.all([without_specks(one) <= 0 for one in logits], axis=0)
    outside = cv2.dilate(outside.view(np.uint8), np.ones((3, 3))) > 0
    feet = np.intersect1d(patches[skin > _SURE], patches[outside])
    is_believed = (patches == 0) | np.isin(patches, feet)  # Patch 0 is all that is not skin.
    cut = np.where(is_believed, np.minimum(logits, _STEEPNESS * (_POSSIBLE - skin)), logits)
    is_enough = (cut > 0).sum((1, 2)) >= _LEAST_LEFT * (logits > 0).sum((1, 2))
    return np.where(is_enough[:, None, None], cut, -CERTAIN)


@plain_torch(inference=True)
def find_skin(sam: Sam, features: SamFeatures) -> np.ndarray | None:
    """Give the logits ``(h, w)`` of bare skin, or ``None`` if it was trained for another SAM."""
    weights = _read_weights()
    if not torch.allclose(sam.signature, weights['sam'], atol=1e-3):
        return None
    hidden = F.linear(cell_features(features), weights['hidden'], weights['hidden_bias']).relu()
    return F.linear(hidden, weights['output'], weights['output_bias'])[..., 0].numpy()


def cell_features(features: SamFeatures) -> Tensor:
    """Join SAM's three maps on the grid of the finest, as ``(h, w, C)`` on the CPU."""
    grid = features.fine.shape[2:]
    maps = [F.interpolate(one.float().cpu(), grid, mode='bilinear') for one in features]
    return torch.cat(maps, 1)[0].permute(1, 2, 0)


@cache
def _read_weights() -> dict[str, Tensor]:
    return load_file(SKIN_MODEL)
