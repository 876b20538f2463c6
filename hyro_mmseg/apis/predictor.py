"""A photo and some words in, a label for each pixel out."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope
from PIL import Image
from tqdm import tqdm

from hyro_mmseg.apis.classes import BACKGROUND, Classes, to_vocabulary, with_background
from hyro_mmseg.apis.drawing import draw_overlay
from hyro_mmseg.apis.familiarity import Familiarity
from hyro_mmseg.apis.loading import load_model
from hyro_mmseg.apis.photos import Photo, local_path, photos_in, to_pixels
from hyro_mmseg.checkpoints import ModelFile, find_model
from hyro_mmseg.errors import InputError, blaming_config_of, first_few
from hyro_mmseg.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class Prediction:
    """
    Attributes:
        labels: int64 ``(H, W)``, indices into ``names``.
        scores: float32 ``(K, H, W)`` from 0 to 1, if they were asked for.
        image: The upright photo, RGB uint8 ``(H, W, 3)``.
        path: Its file, if it came from one.
    """

    labels: np.ndarray = field(repr=False)
    scores: np.ndarray | None = field(repr=False)
    image: np.ndarray = field(repr=False)
    vocabulary: Vocabulary
    path: Path | None = None

    @property
    def names(self) -> list[str]:
        return list(self.vocabulary.names)

    def overlay(self) -> Image.Image:
        """The photo tinted by class, with a legend."""
        return draw_overlay(self.image, self.labels, self.vocabulary)


class Predictor:
    """Loads a model once, and labels any photo with any classes.

    >>> result = Predictor()('street.jpg', ['road', 'car', 'person', 'sky'])
    >>> result.overlay().save('overlay.png')

    Args:
        model: ``'starter'``, a released model's name such as ``'hyro-b16'``, or a model file.
        device: By default a GPU, if there is one.
        cfg_options: Changes to the model's config, as in ``{'model.test_cfg.shortlist': 32}``.
    """

    def __init__(
        self,
        model: str | os.PathLike = 'starter',
        *,
        device: str | torch.device | None = None,
        cfg_options: Mapping | None = None,
    ) -> None:
        self.path = find_model(model if isinstance(model, str) else Path(model))
        file = ModelFile.read(self.path)
        with DefaultScope.overwrite_default_scope('mmseg'):
            self.model = load_model(file, self.path, device, cfg_options or {})
            with blaming_config_of(str(self.path)):
                self._prepare = Compose(file.test_pipeline[1:])  # The first step reads a file.
        self._familiarity = Familiarity(self.model.backbone, file.trained_on or ())

    def __call__(
        self,
        image: Photo,
        classes: Classes,
        scores: bool = False,
        *,
        background: bool = False,
        templates: str | Sequence[str] | None = None,
    ) -> Any:
        """A :class:`Prediction`; for a folder, an iterator of them.

        Args:
            image: A path, a folder, a PIL image, or an RGB array ``(H, W, 3)``.
            classes: Names, a dict of each name's prompts, a file, or a benchmark's name.
            scores: Also return each class's scores, which take ``4 K H W`` bytes.
            background: Add a class for the pixels that fit none of the others.
            templates: Sentences with ``{}`` for a prompt, in place of the model's own. The
                embeddings of several are averaged.
        """
        vocabulary = self.vocabulary(classes, background, templates)
        if far := self.unfamiliar(vocabulary):
            warnings.warn(far, stacklevel=2)
        if isinstance(image, str | os.PathLike) and os.path.isdir(folder := local_path(image)):
            return self._each(photos_in(folder), vocabulary, scores, templates)
        return self.predict(image, vocabulary, scores, templates)

    @torch.inference_mode()
    def vocabulary(
        self,
        classes: Classes,
        background: bool = False,
        templates: str | Sequence[str] | None = None,
    ) -> Vocabulary:
        """Read the classes and embed them, so that a bad name is refused before any photo."""
        vocabulary = to_vocabulary(classes)
        vocabulary = with_background(vocabulary) if background else vocabulary
        self.model.extract_text(vocabulary, templates)
        return vocabulary

    def unfamiliar(self, vocabulary: Vocabulary) -> str:
        """A warning of the classes that are far from all that the model was trained on, or ''."""
        far = self._familiarity.far_classes(vocabulary)
        if not far:
            return ''
        hint = ' For a background class, use the background option.' * (BACKGROUND in far)
        return (
            f'Far from every word that this model was trained on, so likely to be mislabelled: '
            f'{first_few(map(repr, far), 10)}. The model hyro-b16 knows many more.{hint}'
        )

    @torch.inference_mode()
    def predict(
        self,
        image: Photo,
        vocabulary: Vocabulary,
        scores: bool = False,
        templates: str | Sequence[str] | None = None,
    ) -> Prediction:
        """One photo, for classes that :meth:`vocabulary` has read."""
        pixels = to_pixels(image)
        size = pixels.shape[:2]
        bgr = np.ascontiguousarray(pixels[..., ::-1])
        packed = self._prepare({'img': bgr, 'img_shape': size, 'ori_shape': size})
        protocol = replace(self.model.protocol, keep_scores=scores)
        packed['data_samples'].set_metainfo(
            {'vocabulary': vocabulary, 'template': templates, 'protocol': protocol}
        )
        (sample,) = self.model.test_step({key: [value] for key, value in packed.items()})
        maps = sample.seg_logits.data.cpu().numpy() if scores else None
        path = local_path(image) if isinstance(image, str | os.PathLike) else None
        return Prediction(sample.pred_sem_seg.data[0].cpu().numpy(), maps, pixels, vocabulary, path)

    def _each(self, photos: list[Path], *settings: Any) -> Iterator[Prediction]:
        for path in tqdm(photos, unit='photo', disable=None):
            try:
                yield self.predict(path, *settings)
            except InputError as error:
                warnings.warn(f'Skipped: {error}', stacklevel=2)
