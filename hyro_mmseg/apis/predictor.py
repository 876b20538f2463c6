"""A photo and some words in, a label for each pixel out."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from tqdm import tqdm

from hyro_mmseg._photos import Photo, local_path, to_pixels
from hyro_mmseg._prediction import Prediction
from hyro_mmseg._prefetch import attempt, read_ahead
from hyro_mmseg.apis.background import background_words
from hyro_mmseg.apis.classes import Classes, to_vocabulary, with_background
from hyro_mmseg.apis.familiarity import Familiarity
from hyro_mmseg.apis.loading import open_model
from hyro_mmseg.apis.photos import photos_in
from hyro_mmseg.apis.preparing import ImagePreparer
from hyro_mmseg.errors import InputError, as_config_error, first_few
from hyro_mmseg.limits import check_share
from hyro_mmseg.models.segmentors.encodings import Features
from hyro_mmseg.models.segmentors.inference import label_photo
from hyro_mmseg.models.segmentors.labelling import LabelMap, ScoreMaps
from hyro_mmseg.models.segmentors.protocol import Protocol
from hyro_mmseg.models.segmentors.tiles import Tile
from hyro_mmseg.vocabulary import Vocabulary

_SMALLEST_TILE = 32
_GPU_BATCH = 8


@dataclass(frozen=True, eq=False)
class EncodedPhoto:
    """What :meth:`Predictor.encode` returns. Give it to that predictor in place of the photo."""

    pixels: np.ndarray = field(repr=False)
    path: Path | None
    protocol: Protocol
    features: dict[Tile, Features] = field(repr=False)
    owner: object = field(repr=False)

    @property
    def tensor(self) -> torch.Tensor:
        """The pixels as ``(3, H, W)``."""
        return torch.from_numpy(self.pixels).permute(2, 0, 1)

    def labelled(
        self, result: LabelMap, vocabulary: Vocabulary, threshold: float | None = None
    ) -> Prediction:
        """This photo with a label map. Pixels less confident than ``threshold`` are background."""
        labels, confidence, scores = result
        if threshold is not None:
            labels.masked_fill_(confidence < threshold, vocabulary.background or 0)
        return Prediction(
            labels.cpu().numpy(),
            None if scores is None else scores.cpu().numpy(),
            self.pixels,
            vocabulary,
            self.path,
            confidence.cpu().numpy(),
        )


class Predictor:
    """Loads a model once, and labels any photo with any classes.

    >>> result = Predictor()('street.jpg', ['road', 'car', 'person', 'sky'])
    >>> result.overlay().save('overlay.png')

    Args:
        model: A name, such as ``'starter'`` or ``'hyro-b16'``, or a model file. By default
            ``'hyro-siglip2'``.
        device: By default a GPU, if there is one.
        cfg_options: Changes to the model's config, as in ``{'model.test_cfg.shortlist': 32}``.
        precision: ``'bfloat16'`` or ``'float16'`` runs the image towers and the head in that type.
    """

    def __init__(
        self,
        model: str | os.PathLike | None = None,
        *,
        device: str | torch.device | None = None,
        cfg_options: Mapping | None = None,
        precision: str | None = None,
    ) -> None:
        self.cfg_options = dict(cfg_options or {})
        reduced = {'model.test_cfg.precision': precision} if precision else {}
        name, path, file, segmentor = open_model(model, device, {**self.cfg_options, **reduced})
        self.name = name
        self.path = path
        self.model = segmentor
        self.device: torch.device = segmentor.data_preprocessor.device
        self.own_classes = file.own_classes
        with as_config_error(str(self.path)):
            self._prepare = ImagePreparer(self.model, file.test_pipeline)
        self._trained_on = file.trained_on or ()
        self._familiarity = Familiarity(self.model.backbone, self._trained_on)

    def __call__(
        self,
        image: Photo | EncodedPhoto | Sequence[Photo],
        classes: Classes | None = None,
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
            classes: Names, a dict of each name's prompts, a file, or a benchmark's name. A
                model that was tuned on your classes takes those by default.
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
        options: dict[str, Any] = {
            'scores': scores,
            'templates': templates,
            'threshold': threshold,
            'refine': refine,
            'tile': tile,
        }
        if isinstance(image, list | tuple):
            return [self.predict(one, vocabulary, **options) for one in image]
        if isinstance(image, str | os.PathLike) and os.path.isdir(folder := local_path(image)):
            self.protocol(refine=refine, tile=tile, threshold=threshold)  # or each would be skipped
            paths = photos_in(folder)
            return _skipping_bad_photos(self.predict_each(paths, vocabulary, **options), len(paths))
        return self.predict(cast(Photo, image), vocabulary, **options)

    @torch.inference_mode()
    def vocabulary(
        self,
        classes: Classes | None = None,
        background: bool = False,
        templates: str | Sequence[str] | None = None,
    ) -> Vocabulary:
        """Read the classes and embed them, so that a bad name is refused before any photo."""
        if classes is None and (classes := self.own_classes) is None:
            raise InputError(f'{self.name} has no classes of its own. Name some.')
        vocabulary = to_vocabulary(classes, getattr(self.model.backbone, 'multilingual', False))
        vocabulary = self.model.as_tuned(vocabulary)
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

    @torch.no_grad()
    def encode_whole(self, pixels: np.ndarray) -> Features:
        """Encode RGB ``(H, W, 3)`` as a single view, whichever views the protocol takes."""
        return self.model.encode(self.model.protocol.views(self._prepare(pixels))[:1])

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

        result = label_photo(score_maps, photo.tensor, vocabulary, protocol)
        return photo.labelled(result, vocabulary, threshold)

    def predict_each(
        self,
        paths: Iterable[Path],
        vocabulary: Vocabulary,
        batch_size: int | None = None,
        **options: Any,
    ) -> Iterator[tuple[Path, Prediction | InputError]]:
        """Give each file with its result, or with its error. ``options`` are :meth:`predict`'s.

        The next photo is decoded meanwhile, and ``batch_size`` untiled ones are encoded at once:
        by default 1 on a CPU and 8 elsewhere.
        """
        protocol = self.protocol(tile=options.get('tile'))
        photos = read_ahead(partial(self._read, protocol=protocol), paths)
        usual = 1 if self.device.type == 'cpu' else _GPU_BATCH
        batch_size = 1 if protocol.mode == 'slide' else batch_size or usual
        while batch := list(islice(photos, batch_size)):
            self._encode_together([photo for _, photo in batch if isinstance(photo, EncodedPhoto)])
            for path, photo in batch:
                if isinstance(photo, InputError):
                    yield path, photo
                else:
                    yield path, attempt(path, partial(self.predict, photo, vocabulary, **options))

    @torch.inference_mode()
    def _encode_together(self, photos: list[EncodedPhoto]) -> None:
        """Fill in the features of untiled photos in one pass. If that fails, each goes alone."""
        if len(photos) < 2:
            return
        try:
            views = [photo.protocol.views(self._prepare(photo.pixels)) for photo in photos]
            encoded = self.model.encode(torch.cat(views)).split(len(views[0]))
        except (InputError, torch.OutOfMemoryError):
            return
        for photo, features in zip(photos, encoded, strict=True):
            photo.features[Tile(0, 0, *photo.pixels.shape[:2])] = features

    def _read(self, image: Photo, protocol: Protocol) -> EncodedPhoto:
        path = local_path(image) if isinstance(image, str | os.PathLike) else None
        return EncodedPhoto(to_pixels(image), path, protocol, {}, self.model)

    def _encode(self, photo: EncodedPhoto, part: Tile) -> Features:
        pixels = photo.pixels[part.top : part.bottom, part.left : part.right]
        return self.model.encode(photo.protocol.views(self._prepare(pixels)))


def _skipping_bad_photos(results: Iterable[tuple[Path, Any]], total: int) -> Iterator[Prediction]:
    for _, result in tqdm(results, total=total, unit='photo', disable=None):
        if isinstance(result, InputError):
            warnings.warn(f'Skipped: {result}', stacklevel=2)
        else:
            yield result
