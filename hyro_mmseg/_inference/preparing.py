"""From a photo's pixels to the image that a model takes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope
from mmseg.datasets.transforms import LoadAnnotations, PackSegInputs
from torch import Tensor

from hyro_mmseg.datasets import LoadLabels, ResizeShortSide


class ImagePreparer:
    """Apply the ``steps`` of a test pipeline that change the image, then normalise it."""

    def __init__(self, model: Any, pipeline: Sequence[Mapping | Callable]) -> None:
        self._model = model
        with DefaultScope.overwrite_default_scope('mmseg'):
            steps = Compose(pipeline[1:]).transforms  # The first step reads a file.
        of_samples = LoadLabels | LoadAnnotations | PackSegInputs
        self.steps = [step for step in steps if not isinstance(step, of_samples)]
        # MMSeg's steps expect BGR, which a resize need not be given.
        only_resizes = all(isinstance(step, ResizeShortSide) for step in self.steps)
        self._channels = slice(None, None, 1 if only_resizes else -1)

    def __call__(self, pixels: np.ndarray) -> Tensor:
        """Map RGB uint8 ``(H, W, 3)`` to the normalised ``(3, h, w)``, on the model's device."""
        size, given = pixels.shape[:2], np.ascontiguousarray(pixels[..., self._channels])
        results = Compose(self.steps)({'img': given, 'img_shape': size, 'ori_shape': size})
        image = torch.from_numpy(results['img'][..., self._channels].transpose(2, 0, 1).copy())
        return normalise(self._model, image.to(self._model.data_preprocessor.device).float())


def normalise(model: Any, image: Tensor) -> Tensor:
    """Normalise RGB ``(3, H, W)`` from 0 to 255, as the model's data preprocessor would."""
    preprocessor = model.data_preprocessor
    if not preprocessor.channel_conversion:  # Then the model was given BGR in training.
        image = image.flip(0)
    if hasattr(preprocessor, 'mean'):
        image = (image - preprocessor.mean) / preprocessor.std
    return image
