"""A photo and some words in, a label for each pixel out."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast, overload

import numpy as np
import torch
from tqdm import tqdm

from hyro_mmseg._inference.encoding import EncodedPhoto, Features, encode_tiles, to_tensor
from hyro_mmseg._inference.labelling import check_threshold, to_prediction
from hyro_mmseg._inference.pipeline import label_features
from hyro_mmseg._inference.preparing import ImagePreparer
from hyro_mmseg._inference.protocol import Protocol
from hyro_mmseg._instance import Instance
from hyro_mmseg._objects.clicks import Points, check_prompt, read_clicks, select_object
from hyro_mmseg._objects.sam import DEFAULT_SAM, Sam
from hyro_mmseg._objects.splitting import find_objects
from hyro_mmseg._objects.things import Objects, things_of
from hyro_mmseg._photos import Photo, path_of, to_pixels
from hyro_mmseg._prediction import Prediction
from hyro_mmseg._prefetch import attempt, read_ahead
from hyro_mmseg._words.classes import Classes
from hyro_mmseg._words.explanation import explain
from hyro_mmseg._words.familiarity import Familiarity
from hyro_mmseg._words.phrases import not_understood
from hyro_mmseg._words.query import Query, Templates, embed
from hyro_mmseg._words.resolving import resolve, resolve_literally
from hyro_mmseg.apis._batches import encode_in_batches
from hyro_mmseg.apis._nodata import with_nodata_of, without_nodata
from hyro_mmseg.apis.loading import open_model
from hyro_mmseg.apis.photos import photos_in
from hyro_mmseg.errors import InputError, as_config_error
from hyro_mmseg.limits import check_share
from hyro_mmseg.vocabulary import Vocabulary

_SMALLEST_TILE = 32
_GPU_BATCH = 8


class Predictor:
    """Load a model once, and label any photo with any classes.

    >>> result = Predictor()('street.jpg', ['road', 'car', 'person', 'sky'])
    >>> result.overlay().save('overlay.png')

    Args:
        model: A name, such as ``'starter'`` or ``'hyro-b16'``, or a model file. By default
            ``'hyro-siglip2'``.
        device: By default a GPU, if there is one.
        cfg_options: Changes to the model's config, as in ``{'model.test_cfg.shortlist': 32}``.
        precision: ``'bfloat16'`` or ``'float16'`` runs the image encoders and the head in it.
        literal: Ask for each word as it is written, without its kinds, parts or translation.
        sam: The SAM 2 for objects and clicks, as a folder or a name on the Hugging Face hub. By
            default ``'facebook/sam2.1-hiera-tiny'``. It is loaded when it is first needed.
    """

    def __init__(
        self,
        model: str | os.PathLike | None = None,
        *,
        device: str | torch.device | None = None,
        cfg_options: Mapping | None = None,
        precision: str | None = None,
        literal: bool = False,
        sam: str | os.PathLike | None = None,
    ) -> None:
        self.cfg_options = dict(cfg_options or {})
        reduced = {'model.test_cfg.precision': precision} if precision else {}
        name, path, file, segmentor = open_model(model, device, {**self.cfg_options, **reduced})
        self.name = name
        self.literal = literal
        self.path = path
        self.model = segmentor
        self.own_classes = file.own_classes
        self.bands = tuple(file.bands or ())  # of a TIFF, for a model that was tuned on those
        with as_config_error(str(self.path)):
            self._prepare = ImagePreparer(self.model, file.test_pipeline)
        self._trained_on = file.trained_on or ()
        self._familiarity = Familiarity(self.model.backbone, self._trained_on)
        self._sam_name = os.fspath(sam or DEFAULT_SAM)

    @property
    def device(self) -> torch.device:
        return self.model.data_preprocessor.device

    @cached_property
    def sam(self) -> Sam:
        return Sam(self._sam_name, self.device)

    @overload
    def __call__(self, image: list | tuple, *args: Any, **kwargs: Any) -> list[Prediction]: ...

    @overload
    def __call__(self, image: Photo | EncodedPhoto, *args: Any, **kwargs: Any) -> Prediction: ...

    def __call__(
        self,
        image: Photo | EncodedPhoto | Sequence[Photo],
        classes: Classes | None = None,
        scores: bool = False,
        *,
        background: bool = False,
        templates: Templates = None,
        threshold: float | None = None,
        refine: bool | None = None,
        tile: int | None = None,
        objects: Objects = False,
    ) -> Prediction | list[Prediction] | Iterator[Prediction]:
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
            objects: Split the classes that can be counted into objects, or else the named ones.
        """
        vocabulary = self.vocabulary(classes, background or threshold is not None, templates)
        if len(vocabulary) == 1:
            warnings.warn(
                'With one class, every pixel gets it. Add others, or background=True.', stacklevel=2
            )
        if far := self.unfamiliar(vocabulary):
            warnings.warn(far, stacklevel=2)
        if objects and not things_of(vocabulary, objects):
            warnings.warn("No class is countable. Name some, as in objects=['cup'].", stacklevel=2)
        query = self._for_predict(vocabulary, templates)
        options: dict[str, Any] = {
            'scores': scores,
            'templates': templates,
            'threshold': threshold,
            'refine': refine,
            'tile': tile,
            **({'objects': objects} if objects else {}),
        }
        if isinstance(image, list | tuple):
            return [self.predict(one, query, **options) for one in image]
        if (folder := path_of(image)) and os.path.isdir(folder):
            self.protocol(scores, refine, tile, threshold)  # A bad option is no fault of a photo.
            paths = photos_in(folder)
            return _skipping_bad_photos(self.predict_each(paths, query, **options), len(paths))
        return self.predict(cast(Photo, image), query, **options)

    @torch.inference_mode()
    def vocabulary(
        self,
        classes: Classes | None = None,
        background: bool = False,
        templates: Templates = None,
    ) -> Vocabulary:
        """Read the classes and embed them, so that a bad name is refused before any photo."""
        if classes is None and (classes := self.own_classes) is None:
            raise InputError(f'{self.name} has no classes of its own. Name some.')
        read = resolve_literally if self.literal or templates else resolve
        vocabulary = read(self.model, classes, background, self._trained_on)
        self.model.extract_text(vocabulary, templates)
        return vocabulary

    def explain(
        self,
        classes: Classes | None = None,
        background: bool = False,
        templates: Templates = None,
    ) -> str:
        """Say how each class is read, and list its prompts and the background's."""
        return explain(self.vocabulary(classes, background, templates))

    def unfamiliar(self, vocabulary: Vocabulary) -> str:
        """Word a warning about classes that the model will not understand, or return ''."""
        doubts = self._familiarity.warning(vocabulary), not_understood(vocabulary)
        return ' '.join(filter(None, doubts))

    def protocol(
        self,
        scores: bool = False,
        refine: bool | None = None,
        tile: int | None = None,
        threshold: float | None = None,
    ) -> Protocol:
        """Check those options, and return the model's test protocol with them."""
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
        """Run the image encoders, so that each vocabulary after this costs only the head."""
        pixels, protocol = to_pixels(image, self.bands), self.protocol(tile=tile)
        features = encode_tiles(self.model, self._prepare, pixels, protocol)
        by_tile = dict(zip(protocol.tiles(pixels.shape[:2]), features, strict=True))
        return EncodedPhoto(pixels, path_of(image), protocol, by_tile, self.model)

    @torch.no_grad()
    def encode_whole(self, pixels: np.ndarray) -> Features:
        """Encode RGB ``(H, W, 3)`` as a single view, whichever views the protocol takes."""
        return self.model.encode(self.model.protocol.whole_view(self._prepare(pixels)))

    @torch.inference_mode()
    def predict(
        self,
        image: Photo | EncodedPhoto,
        vocabulary: Vocabulary | Query,
        scores: bool = False,
        templates: Templates = None,
        *,
        threshold: float | None = None,
        refine: bool | None = None,
        tile: int | None = None,
        objects: Objects = False,
    ) -> Prediction:
        """Label one photo, with classes that :meth:`vocabulary` has read."""
        protocol = self.protocol(scores, refine, tile, threshold)
        query = self._embed(vocabulary, templates)
        check_threshold(threshold, query.vocabulary)
        if not isinstance(image, EncodedPhoto):
            pixels, path = to_pixels(image, self.bands), path_of(image)
            features = encode_tiles(self.model, self._prepare, pixels, protocol)
        elif image.owner is self.model and tile in (None, image.protocol.crop_size):
            pixels, path, features = image.pixels, image.path, iter(image.features.values())
            protocol = replace(image.protocol, keep_scores=scores, refine=protocol.refine)
        else:
            raise InputError('That photo was encoded by another predictor, or with another tile.')
        result = label_features(self.model, features, to_tensor(pixels), query, protocol)
        prediction = to_prediction(result, pixels, query.vocabulary, path, threshold)
        prediction = without_nodata(prediction, path or image)
        return self._with_objects(prediction, objects, protocol)

    def find_objects(
        self, result: Prediction, objects: Objects = True, tile: int | None = None
    ) -> Prediction:
        """Add objects to a finished result, as ``objects`` and ``tile`` do for a photo."""
        found = find_objects(result, things_of(result.vocabulary, objects), self.sam, tile)
        return with_nodata_of(result, found)

    def select(
        self,
        image: Photo | EncodedPhoto,
        points: Points = (),
        exclude: Points = (),
        box: Sequence[float] | None = None,
        previous: Instance | None = None,
    ) -> Instance:
        """Find one object by clicks. An encoded photo keeps SAM's features, so more are quick.

        Args:
            points: Pixels ``(x, y)`` on the object.
            exclude: Pixels that are not on it.
            box: ``(left, top, right, bottom)`` around it.
            previous: An object to correct. Give only the new clicks.
        """
        pixels = image.pixels if isinstance(image, EncodedPhoto) else to_pixels(image, self.bands)
        clicks = read_clicks(points, exclude, box, pixels.shape)
        check_prompt(clicks, previous, pixels.shape)
        kept = image.sam_features if isinstance(image, EncodedPhoto) else {}
        if self._sam_name not in kept:
            kept[self._sam_name] = self.sam.encode(pixels, (self.sam.side, self.sam.side))
        return select_object(self.sam, kept[self._sam_name], pixels.shape[:2], clicks, previous)

    def predict_each(
        self,
        paths: Iterable[Path],
        vocabulary: Vocabulary | Query,
        batch_size: int | None = None,
        **options: Any,
    ) -> Iterator[tuple[Path, Prediction | InputError]]:
        """Give each file with its result, or with its error. ``options`` are :meth:`predict`'s.

        The next photo is decoded meanwhile, and ``batch_size`` untiled ones are encoded at once:
        by default 1 on a CPU and 8 elsewhere.
        """
        query = self._for_predict(vocabulary, options.get('templates'))
        protocol = self.protocol(tile=options.get('tile'))
        if objects := options.pop('objects', False):  # Bad names or no SAM are no photo's fault.
            things_of(query.vocabulary if isinstance(query, Query) else query, objects)
            _ = self.sam
        usual = 1 if self.device.type == 'cpu' else _GPU_BATCH
        batch_size = 1 if protocol.mode in ('slide', 'windows') else batch_size or usual

        def label(path: Path, photo: np.ndarray | EncodedPhoto) -> Prediction:
            result = replace(self.predict(photo, query, **options), path=path_of(path))
            return self._with_objects(without_nodata(result, path), objects, protocol)

        photos = read_ahead(partial(to_pixels, bands=self.bands), paths)
        for path, photo in encode_in_batches(
            self.model, self._prepare, photos, protocol, batch_size
        ):
            if isinstance(photo, InputError):
                yield path, photo
            else:
                yield path, attempt(path, partial(label, path, photo))

    def _with_objects(self, result: Prediction, objects: Objects, protocol: Protocol) -> Prediction:
        return self.find_objects(result, objects, protocol.tile_side) if objects else result

    def _for_predict(self, classes: Vocabulary | Query, templates: Templates) -> Vocabulary | Query:
        """Embed classes once for many photos, unless a subclass's ``predict`` expects them bare."""
        is_overridden = type(self).predict is not Predictor.predict
        return classes if is_overridden else self._embed(classes, templates)

    @torch.inference_mode()
    def _embed(self, classes: Vocabulary | Query, templates: Templates) -> Query:
        return classes if isinstance(classes, Query) else embed(self.model, classes, templates)


def _skipping_bad_photos(results: Iterable[tuple[Path, Any]], total: int) -> Iterator[Prediction]:
    for _, result in tqdm(results, total=total, unit='photo', disable=None):
        if isinstance(result, InputError):
            warnings.warn(f'Skipped: {result}', stacklevel=2)
        else:
            yield result
