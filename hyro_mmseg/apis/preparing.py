"""From a photo's pixels to the image that a model takes."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope
from mmseg.datasets.transforms import LoadAnnotations, PackSegInputs
from torch import Tensor

from hyro_mmseg.datasets import LoadLabels, ResizeShortSide
from hyro_mmseg.models import OpenVocabSegmentor


class ImagePreparer:
    """Apply the steps of a test pipeline that change the image, then the model's normalisation."""

    def __init__(self, model: OpenVocabSegmentor, pipeline: Sequence[Mapping]) -> None:
        self._preprocessor = model.data_preprocessor
        with DefaultScope.overwrite_default_scope('mmseg'):
            steps = Compose(pipeline[1:]).transforms  # The first step reads a file.
        of_samples = LoadLabels | LoadAnnotations | PackSegInputs
        self._steps = Compose([step for step in steps if not isinstance(step, of_samples)])
        # MMSeg's steps expect BGR, which a resize need not be given.
        only_resizes = all(isinstance(step, ResizeShortSide) for step in self._steps.transforms)
        self._channels = slice(None, None, 1 if only_resizes else -1)

    def __call__(self, pixels: np.ndarray) -> Tensor:
        """Map RGB uint8 ``(H, W, 3)`` to the normalised ``(3, h, w)``, on the model's device."""
        size, given = pixels.shape[:2], np.ascontiguousarray(pixels[..., self._channels])
        results = self._steps({'img': given, 'img_shape': size, 'ori_shape': size})
        return self._normalise(results['img'][..., self._channels])

    def _normalise(self, pixels: np.ndarray) -> Tensor:
        preprocessor = self._preprocessor
        image = torch.from_numpy(pixels.transpose(2, 0, 1).copy()).to(preprocessor.device).float()
        if not preprocessor.channel_conversion:  # Then the model was given BGR in training.
            image = image.flip(0)
        if hasattr(preprocessor, 'mean'):
            image = (image - preprocessor.mean) / preprocessor.std
        return image
