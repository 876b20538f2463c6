"""SAM 2 (Ravi et al., 2024): masks from points and boxes, at any input size."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hyro_mmseg._pretrained import MODEL_FILES, load_pretrained
from hyro_mmseg.errors import InputError, first_few

DEFAULT_SAM = 'facebook/sam2.1-hiera-tiny'
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PROMPTS_AT_ONCE = 8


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
    """

    def __init__(self, name: str, device: torch.device) -> None:
        with torch.inference_mode(False):  # The model outlives the call that first needs it.
            self._model = _load(name).to(device, torch.float32).requires_grad_(False)
        self._device = device
        self.side: int = self._model.config.prompt_encoder_config.image_size
        """The side of the square that it was trained on."""

    @torch.inference_mode()
    def encode(self, pixels: np.ndarray, size: tuple[int, int]) -> SamFeatures:
        """Encode RGB uint8 ``(H, W, 3)``, resized to a height and a width that 32 divides."""
        photo = torch.tensor(np.ascontiguousarray(pixels)).permute(2, 0, 1)[None]
        resized = F.interpolate(photo, size, mode='bilinear', antialias=True).to(self._device) / 255
        mean, std = (resized.new_tensor(values)[:, None, None] for values in (_MEAN, _STD))
        fine, middle, coarse = self._model.vision_encoder((resized - mean) / std).fpn_hidden_states
        return SamFeatures(
            self._model.mask_decoder.conv_s0(fine),
            self._model.mask_decoder.conv_s1(middle),
            coarse + self._model.no_memory_embedding.view(1, -1, 1, 1),
        )

    @torch.inference_mode()
    def decode(
        self,
        features: SamFeatures,
        points: np.ndarray,
        roles: list[Role],
        previous: np.ndarray | None = None,
    ) -> Masks:
        """Find the masks for ``n`` prompts of ``k`` points each.

        One point alone is ambiguous and gives three masks, such as a button, a coat and a person.
        Any other prompt gives one.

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
        positions = self._positions(*features.coarse.shape[2:])
        outputs = [
            self._model.mask_decoder(
                image_embeddings=features.coarse,
                image_positional_embeddings=positions,
                sparse_prompt_embeddings=some,
                dense_prompt_embeddings=dense,
                multimask_output=len(roles) == 1 and previous is None,
                high_resolution_features=[features.fine, features.middle],
            )
            for some in sparse.split(_PROMPTS_AT_ONCE, dim=1)
        ]
        return Masks(*(torch.cat([out[i][0] for out in outputs]).cpu().numpy() for i in (0, 1)))

    def _positions(self, height: int, width: int) -> Tensor:
        """The embedding of the middle of each patch, ``(1, C, height, width)``."""
        x, y = ((torch.arange(n, device=self._device) + 0.5) / n for n in (width, height))
        grid = torch.stack(torch.meshgrid(x, y, indexing='xy'), dim=-1)
        return self._model.shared_image_embedding(grid).permute(2, 0, 1)[None]


def _load(name: str) -> Any:
    import transformers

    remedy = f'Name a SAM 2 model such as {DEFAULT_SAM}, or a folder with a copy of one.'
    config = load_pretrained(transformers.AutoConfig, name, remedy, MODEL_FILES[:1])
    if config.model_type not in ('sam2', 'sam2_video'):
        raise InputError(f'{name} is a model of type {config.model_type}. {remedy}')
    model, report = load_pretrained(
        transformers.Sam2Model, name, remedy, MODEL_FILES, output_loading_info=True
    )
    if missing := sorted(report['missing_keys']):  # transformers would make up random values.
        raise InputError(f'{name} lacks weights: {first_few(missing)}.')
    return model
