"""SAM 2 (Ravi et al., 2024): masks from points and boxes at any input size, and their clean-up."""

from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hyro_mmseg.errors import InputError
from hyro_mmseg.inference.objects.memory import SamMemory, patch_positions
from hyro_mmseg.models.backbones.pretrained import Pretrained
from hyro_mmseg.options import DEFAULT_SAM
from hyro_mmseg.results.instance import Box, bounding_box
from hyro_mmseg.utils.int8 import use_int8
from hyro_mmseg.utils.isolation import plain_torch
from hyro_mmseg.utils.precision import check_precision, fastest_precision, run_in

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PROMPTS_AT_ONCE = 8
_SPECK, _HOLE = 0.02, 0.003  # as shares of the mask's largest piece
_DOUBTFUL, _SURE = 0.3, 2.0  # Either may have this share if none of its logits is so far from 0.

CERTAIN = 8.0
"""The logit that stands for a mask that is known. SAM's own are about as large."""


class Role(IntEnum):
    """What a point of a prompt means. A box is given as two of its corners."""

    OUTSIDE = 0
    INSIDE = 1
    TOP_LEFT = 2
    BOTTOM_RIGHT = 3


class SamFeatures(NamedTuple):
    """An encoded picture, as maps ``(1, C, h, w)`` with strides of 4, 8 and 16."""

    fine: Tensor
    middle: Tensor
    coarse: Tensor


class Masks(NamedTuple):
    """The ``m`` masks of each of ``n`` prompts.

    Attributes:
        logits: ``(n, m, h, w)``, above 0 inside a mask. They cover the picture with a stride of 4.
        quality: ``(n, m)``, the IoU that SAM expects each mask to have.
    """

    logits: np.ndarray
    quality: np.ndarray


class Sam:
    """A SAM 2 model by its name on the Hugging Face hub, or from a folder.

    ``Sam2Model.forward`` takes one input size. Its parts take any, so they are called directly,
    and one copy of the weights serves both the small views for objects and the large for clicks.
    Only the image encoder runs in ``precision``, which by default is the device's fastest.
    """

    def __init__(self, name: str, device: torch.device, precision: str | None = None) -> None:
        remedy = f'Name a SAM 2 model such as {DEFAULT_SAM}, or a folder with a copy of one.'
        files = Pretrained(name, remedy)
        if files.model_type not in ('sam2', 'sam2_video'):
            raise InputError(f'{name} is a model of type {files.model_type}. {remedy}')
        kind = 'Sam2VideoModel' if files.model_type == 'sam2_video' else 'Sam2Model'
        with plain_torch():
            self._model = files.load_with_transformers(kind).to(device)
        self._name, self._device = name, device
        self._precision = precision or fastest_precision(device)
        check_precision(self._precision, device)
        if self._precision == 'int8':
            use_int8(self._model.vision_encoder.backbone)
        self.side: int = self._model.config.prompt_encoder_config.image_size
        """The side of the square that it was trained on."""
        self.signature: Tensor = self._model.no_memory_embedding.detach().flatten()[:8].cpu()
        """A few of its weights, by which it is known whatever its name or folder."""

    @cached_property
    def memory(self) -> SamMemory:
        """The parts that carry an object from frame to frame."""
        if not hasattr(self._model, 'memory_attention'):
            raise InputError(
                f'{self._name} was saved without its memory, so it cannot follow objects through a '
                f'video. Name a SAM 2 of type sam2_video, such as {DEFAULT_SAM}.'
            )
        return SamMemory(self._model)

    @plain_torch(inference=True)
    def encode(self, pixels: np.ndarray, size: tuple[int, int]) -> SamFeatures:
        """Encode RGB uint8 ``(H, W, 3)``, resized to a height and a width that 32 divides."""
        photo = torch.tensor(np.ascontiguousarray(pixels)).permute(2, 0, 1)[None]
        resized = F.interpolate(photo, size, mode='bilinear', antialias=True).to(self._device) / 255
        mean, std = (resized.new_tensor(values)[:, None, None] for values in (_MEAN, _STD))
        fine, middle, coarse = run_in(self._precision, self._feature_maps, (resized - mean) / std)
        return SamFeatures(fine, middle, coarse + self._model.no_memory_embedding.view(1, -1, 1, 1))

    def _feature_maps(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Run the encoder without its neck's positions, which the decoder does not need.

        The two finest maps are widened by the neck and narrowed at once by the decoder. One product
        does both, with an eighth of the memory.
        """
        encoder, decoder = self._model.vision_encoder, self._model.mask_decoder
        stages = encoder.backbone(image).intermediate_hidden_states
        maps, convs = [stage.permute(0, 3, 1, 2) for stage in stages], encoder.neck.convs[::-1]
        fine, middle = (
            F.conv2d(
                maps[n],
                then.weight.flatten(1).mm(convs[n].weight.flatten(1))[..., None, None],
                then(convs[n].bias.view(1, -1, 1, 1)).flatten(),
            )
            for n, then in enumerate((decoder.conv_s0, decoder.conv_s1))
        )
        return fine, middle, convs[2](maps[2]) + F.interpolate(convs[3](maps[3]), scale_factor=2)

    @plain_torch(inference=True)
    def decode(
        self,
        features: SamFeatures,
        points: np.ndarray,
        roles: list[Role],
        previous: np.ndarray | None = None,
        ambiguous: bool = False,
    ) -> Masks:
        """Find the masks for ``n`` prompts of ``k`` points each.

        One point alone is ambiguous and gives three masks, such as a button, a coat and a person.
        Any other prompt gives one, unless it is said to be ``ambiguous``.

        Args:
            points: ``(n, k, 2)``, each an x and a y from 0 to 1.
            roles: Of the ``k`` points.
            previous: The logits ``(h, w)`` of a mask to start from.
        """
        encoder = self._model.prompt_encoder
        if previous is None:
            dense = encoder.no_mask_embed.weight.view(1, -1, 1, 1)
        else:
            dense = encoder.mask_embed(features.coarse.new_tensor(previous)[None, None])
        # The prompt encoder takes the indices of pixels in the square that it was trained on.
        places = features.coarse.new_tensor(points * self.side - 0.5)
        labels = torch.tensor(roles, device=self._device).expand(len(points), -1)
        sparse, _ = encoder(places[None], labels[None], None, None)
        positions = patch_positions(self._model, features.coarse)
        outputs = [
            self._model.mask_decoder(
                image_embeddings=features.coarse,
                image_positional_embeddings=positions,
                sparse_prompt_embeddings=some,
                dense_prompt_embeddings=dense,
                multimask_output=ambiguous or (len(roles) == 1 and previous is None),
                high_resolution_features=[features.fine, features.middle],
            )
            for some in sparse.split(_PROMPTS_AT_ONCE, dim=1)
        ]
        return Masks(*(torch.cat([out[i][0] for out in outputs]).cpu().numpy() for i in (0, 1)))


def to_logits(mask: np.ndarray) -> np.ndarray:
    """Convert a mask, of bools or of shares from 0 to 1, to logits."""
    return CERTAIN * (2 * mask.astype(np.float32) - 1)


def without_specks(logits: np.ndarray, keep: np.ndarray | None = None) -> np.ndarray:
    """Remove a mask's specks and fill its pinholes, and larger ones of which SAM is unsure.

    Args:
        keep: Cells as ``(n, 2)`` of x and y. A speck or a hole that has one of them stays.
    """
    cleaned, largest = logits.copy(), 0
    for region, share, value in ((logits > 0, _SPECK, -CERTAIN), (logits <= 0, _HOLE, CERTAIN)):
        _, ids, stats, _ = cv2.connectedComponentsWithStats(region.view(np.uint8))
        areas = stats[:, cv2.CC_STAT_AREA]
        largest = largest or areas[1:].max(initial=1)
        is_sure = np.bincount(ids[np.abs(logits) > _SURE], minlength=len(areas)) > 0
        small = areas < largest * np.where(is_sure, share, _DOUBTFUL)
        if keep is not None:
            small[ids[keep[:, 1], keep[:, 0]]] = False
        cleaned[small[ids.astype(int)] & region] = value
    return cleaned


def without_dithering(logits: np.ndarray) -> np.ndarray:
    """Smooth the chequered pattern that SAM draws where it is unsure. Sure cells stay."""
    smooth = cv2.GaussianBlur(logits.clip(-_SURE, _SURE), (3, 3), 0)
    return np.where(np.abs(logits) < _SURE, smooth, logits)


def enlarge(logits: np.ndarray, shape: tuple[int, ...]) -> tuple[Box, np.ndarray]:
    """Resize a mask to a picture of ``shape``, and return a box around it with the mask inside.

    Only the box is computed, so a small object on a large photo costs little.
    """
    scale = np.array(shape[::-1]) / logits.shape[::-1]
    cells = np.reshape(bounding_box(logits > 0), (2, 2)) + np.array([[-1], [1]])
    corner, end = np.clip(np.ceil(cells * scale) - [[1], [0]], 0, shape[::-1]).astype(int)
    to_cells = np.c_[np.diag(1 / scale), (corner + 0.5) / scale - 0.5]
    flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (end - corner).tolist()
    large = cv2.warpAffine(logits, to_cells, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return (int(corner[0]), int(corner[1]), int(end[0]), int(end[1])), large > 0


def trimmed(corner: tuple[int, ...], crop: np.ndarray) -> tuple[Box, np.ndarray]:
    """Trim the empty margins of a mask whose top left is at ``corner``, and return its box too."""
    if not crop.any():
        return (0, 0, 0, 0), crop[:0, :0].copy()
    left, top, right, bottom = bounding_box(crop)
    tight = corner[0] + left, corner[1] + top, corner[0] + right, corner[1] + bottom
    return tight, crop[top:bottom, left:right].copy()


def spread_points(mask: np.ndarray, count: int) -> np.ndarray:
    """Choose cells ``(count, 2)``, as x and y, that are far from the edge and from each other."""
    room = 3 * cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]
    rows, columns = np.ogrid[: mask.shape[0], : mask.shape[1]]
    points = []
    for _ in range(count):
        y, x = np.unravel_index(room.argmax(), room.shape)
        points.append((x, y))
        room = np.minimum(room, np.hypot(rows - y, columns - x))
    return np.array(points)
