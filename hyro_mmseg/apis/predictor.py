"""A photo and some words in, a label for each pixel out."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from hyro_mmseg.apis.background import background_words
from hyro_mmseg.apis.classes import Classes, to_vocabulary, with_background
from hyro_mmseg.apis.familiarity import Familiarity
from hyro_mmseg.apis.loading import open_model
from hyro_mmseg.apis.photos import Photo, local_path, photos_in, to_pixels
from hyro_mmseg.apis.prediction import Prediction
from hyro_mmseg.apis.preparing import ImagePreparer
from hyro_mmseg.errors import InputError, as_config_error, first_few, is_out_of_memory
from hyro_mmseg.limits import check_share
from hyro_mmseg.models.segmentors.inference import label_photo
from hyro_mmseg.models.segmentors.labelling import ScoreMaps
from hyro_mmseg.models.segmentors.open_vocab_segmentor import Features
from hyro_mmseg.models.segmentors.protocol import Protocol
from hyro_mmseg.models.segmentors.tiles import Tile
from hyro_mmseg.vocabulary import Vocabulary

_SMALLEST_TILE = 32


@dataclass(frozen=True, eq=False)
class EncodedPhoto:
    """What :meth:`Predictor.encode` returns. Give it to that predictor in place of the photo."""

    pixels: np.ndarray = field(repr=False)
    path: Path | None
    protocol: Protocol
    features: Mapping[Tile, Features] = field(repr=False)
    owner: object = field(repr=False)


class Predictor:
    """Loads a model once, and labels any photo with any classes.

    >>> result = Predictor()('street.jpg', ['road', 'car', 'person', 'sky'])
    >>> result.overlay().save('overlay.png')

    Args:
        model: A name, such as ``'starter'`` or ``'hyro-b16'``, or a model file. By default
            ``'hyro-siglip2'``.
        device: By default a GPU, if there is one.
        cfg_options: Changes to the model's config, as in ``{'model.test_cfg.shortlist': 32}``.
    """

    def __init__(
        self,
        model: str | os.PathLike | None = None,
        *,
        device: str | torch.device | None = None,
        cfg_options: Mapping | None = None,
    ) -> None:
        name, path, file, segmentor = open_model(model, device, cfg_options or {})
        self.name = name
        self.path = path
        self.model = segmentor
        with as_config_error(str(self.path)):
            self._prepare = ImagePreparer(self.model, file.test_pipeline)
        self._trained_on = file.trained_on or ()
        self._familiarity = Familiarity(self.model.backbone, self._trained_on)

    def __call__(
        self,
        image: Photo | EncodedPhoto | Sequence[Photo],
        classes: Classes,
        scores: bool = False,
        *,
        background: bool = False,
        templates: str | Sequence[str] | None = None,
        threshold: float | None = None,
        refine: bool | None = None,
        tile: int | None = None,
    ) -> Any:
        """Label a photo. A list gives a list of :class:`Prediction`, and a folder an iterator.

        Args:
            image: A path, bytes, a binary file, a PIL image, an RGB array ``(H, W, 3)``, a tensor
                ``(3, H, W)``, or what :meth:`encode` returned; a list of those; or a folder.
            classes: Names, a dict of each name's prompts, a file, or a benchmark's name.
            scores: Also return each class's scores, which take ``4 K H W`` bytes.
            background: Add a class for the pixels that fit none of the others.
            templates: Sentences with ``{}`` for a prompt, in place of the model's own. The
                embeddings of several are averaged.
            threshold: A pixel of lower confidence goes to the background, which this turns on.
            refine: Move the boundaries onto the photo's own edges. By default as the model says.
            tile: Label overlapping tiles of this side, at the photo's own scale.
        """
        vocabulary = self.vocabulary(classes, background or threshold is not None, templates)
        if len(vocabulary) == 1:
            warnings.warn(
                'With one class, every pixel gets it. Add others, or background=True.', stacklevel=2
            )
        if far := self.unfamiliar(vocabulary):
            warnings.warn(far, stacklevel=2)
        predict: Callable[..., Prediction] = partial(
            self.predict,
            vocabulary=vocabulary,
            scores=scores,
            templates=templates,
            threshold=threshold,
            refine=refine,
            tile=tile,
        )
        if isinstance(image, list | tuple):
            return [predict(one) for one in image]
        if isinstance(image, str | os.PathLike) and os.path.isdir(folder := local_path(image)):
            self.protocol(refine=refine, tile=tile, threshold=threshold)  # or each would be skipped
            return _skipping_bad_photos(predict, photos_in(folder))
        return predict(image)

    @torch.inference_mode()
    def vocabulary(
        self,
        classes: Classes,
        background: bool = False,
        templates: str | Sequence[str] | None = None,
    ) -> Vocabulary:
        """Read the classes and embed them, so that a bad name is refused before any photo."""
        vocabulary = to_vocabulary(classes, getattr(self.model.backbone, 'multilingual', False))
        if background:
            things = background_words(self.model, self._trained_on, vocabulary)
            vocabulary = with_background(vocabulary, things)
        self.model.extract_text(vocabulary, templates)
        return vocabulary

    def unfamiliar(self, vocabulary: Vocabulary) -> str:
        """A warning of the classes that are far from all that the model was trained on, or ''."""
        far = self._familiarity.far_classes(vocabulary)
        if not far:
            return ''
        message = (
            f'Far from every word that this model was trained on, so likely to be mislabelled: '
            f'{first_few(map(repr, far), 10)}. The model hyro-siglip2 knows many more.'
        )
        if vocabulary.background is not None and vocabulary.names[vocabulary.background] in far:
            message += ' For a background class, use the background option.'
        return message

    def protocol(
        self,
        scores: bool = False,
        refine: bool | None = None,
        tile: int | None = None,
        threshold: float | None = None,
    ) -> Protocol:
        """The model's test protocol with those options, each of which is checked."""
        if threshold is not None:
            check_share('threshold', threshold)
        protocol = replace(self.model.protocol, keep_scores=scores)
        if refine is not None:
            protocol = replace(protocol, refine=refine)
        if tile is None:
            return protocol
        if not isinstance(tile, int) or tile < _SMALLEST_TILE:
            raise InputError(f'tile is a side of at least {_SMALLEST_TILE} pixels, not {tile!r}.')
        return replace(protocol, mode='slide', crop_size=tile, stride=None)

    @torch.inference_mode()
    def encode(self, image: Photo, *, tile: int | None = None) -> EncodedPhoto:
        """Run the image towers, so that each vocabulary after this costs only the head."""
        photo = self._read(image, self.protocol(tile=tile))
        tiles = photo.protocol.tiles(photo.pixels.shape[:2])
        return replace(photo, features={part: self._encode(photo, part) for part in tiles})

    @torch.inference_mode()
    def predict(
        self,
        image: Photo | EncodedPhoto,
        vocabulary: Vocabulary,
        scores: bool = False,
        templates: str | Sequence[str] | None = None,
        *,
        threshold: float | None = None,
        refine: bool | None = None,
        tile: int | None = None,
    ) -> Prediction:
        """Label one photo, with classes that :meth:`vocabulary` has read."""
        protocol = self.protocol(scores, refine, tile, threshold)
        if threshold is not None and vocabulary.background is None:
            raise InputError('A threshold needs a vocabulary with a background class.')
        photo = image if isinstance(image, EncodedPhoto) else self._read(image, protocol)
        if photo.owner is not self.model or tile not in (None, photo.protocol.crop_size):
            raise InputError('That photo was encoded by another predictor, or with another tile.')
        protocol = replace(photo.protocol, keep_scores=scores, refine=protocol.refine)

        def score_maps(part: Tile) -> Iterator[ScoreMaps]:
            features = photo.features.get(part) or self._encode(photo, part)
            return self.model.score_maps(features, vocabulary, protocol, templates)

        pixels = torch.from_numpy(photo.pixels).permute(2, 0, 1)
        labels, confidence, maps = label_photo(score_maps, pixels, vocabulary, protocol)
        if threshold is not None:
            labels[confidence < threshold] = vocabulary.background or 0
        return Prediction(
            labels.cpu().numpy(),
            None if maps is None else maps.cpu().numpy(),
            photo.pixels,
            vocabulary,
            photo.path,
            confidence.cpu().numpy(),
        )

    def _read(self, image: Photo, protocol: Protocol) -> EncodedPhoto:
        path = local_path(image) if isinstance(image, str | os.PathLike) else None
        return EncodedPhoto(to_pixels(image), path, protocol, {}, self.model)

    def _encode(self, photo: EncodedPhoto, part: Tile) -> Features:
        pixels = photo.pixels[part.top : part.bottom, part.left : part.right]
        return self.model.encode(photo.protocol.views(self._prepare(pixels)))


def _skipping_bad_photos(
    predict: Callable[[Path], Prediction], photos: list[Path]
) -> Iterator[Prediction]:
    for path in tqdm(photos, unit='photo', disable=None):
        try:
            with naming_photo(path):
                prediction = predict(path)
        except InputError as error:
            warnings.warn(f'Skipped: {error}', stacklevel=2)
        else:
            yield prediction


@contextmanager
def naming_photo(path: Path) -> Iterator[None]:
    """Report a lack of memory as a fault of that photo, so that a folder can go on without it."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(f'{path} is too large for the memory. Shrink it.') from error
