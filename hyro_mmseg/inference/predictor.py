"""A photo and some words in, a label for each pixel out."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, cast, overload

import numpy as np
import torch
from tqdm import tqdm

from hyro_mmseg.checkpoints.loading import open_model
from hyro_mmseg.errors import InputError, as_config_error
from hyro_mmseg.inference.encoding import (
    EncodedPhoto,
    Features,
    ImagePreparer,
    encode_in_batches,
    encode_tiles,
    to_tensor,
)
from hyro_mmseg.inference.examples.classes import AnyClasses, list_examples, split_examples
from hyro_mmseg.inference.examples.reader import ExampleReader
from hyro_mmseg.inference.nodata import keeping_alpha, trimmed, with_alpha
from hyro_mmseg.inference.objects.boxes import Detectors
from hyro_mmseg.inference.objects.choosing import add_described
from hyro_mmseg.inference.objects.clicks import Points, check_prompt, read_clicks, select_object
from hyro_mmseg.inference.objects.looks import Looks, has_siglip
from hyro_mmseg.inference.objects.sam import Sam
from hyro_mmseg.inference.objects.splitting import Objects, find_objects, things_of
from hyro_mmseg.inference.pipeline import label_features
from hyro_mmseg.inference.scores import to_prediction
from hyro_mmseg.inference.words.explanation import explain
from hyro_mmseg.inference.words.query import Query, embed
from hyro_mmseg.inference.words.resolving import Classes, resolve, resolve_literally
from hyro_mmseg.io.folders import list_photos
from hyro_mmseg.io.photos import Photo, given_path, read_photo
from hyro_mmseg.models.protocol import Protocol
from hyro_mmseg.models.query import Templates
from hyro_mmseg.options import DEFAULT_SAM, DEFAULTS, Options
from hyro_mmseg.results.instance import Instance
from hyro_mmseg.results.prediction import Prediction
from hyro_mmseg.utils.isolation import plain_torch
from hyro_mmseg.utils.prefetch import attempt, read_ahead
from hyro_mmseg.vocabulary import Vocabulary

_GPU_BATCH = 8


class Predictor:
    """Load a model once, and label any photo with any classes.

    >>> result = Predictor()('street.jpg', ['road', 'car', 'person', 'sky'])
    >>> result.overlay().save('overlay.png')

    Args:
        model: A name, such as ``'hyro-mini'`` or ``'hyro-b16'``, or a model file. By default
            ``'hyro-siglip2'``.
        device: By default a GPU, if there is one.
        cfg_options: Changes to the model's config, as in ``{'model.test_cfg.shortlist': 32}``.
        precision: ``'float32'``, ``'bfloat16'``, ``'float16'`` or ``'int8'``. By default the
            shipped models take the device's fastest, and the paper's models float32.
        literal: Ask for each word as it is written, without its kinds, parts or translation.
        sam: The SAM 2 for objects and clicks, as a folder or a name on the Hugging Face hub. By
            default ``'facebook/sam2.1-hiera-tiny'``. It is loaded when it is first needed.
    """

    @plain_torch()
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
        name, path, file, segmentor = open_model(model, device, self.cfg_options, precision)
        self.name = name
        self.settings = {  # An output folder's manifest hashes these.
            'cfg_options': self.cfg_options,
            'precision': precision,
            'literal': literal,
            'sam': sam and os.fspath(sam),
        }
        self.literal = literal
        self.path = path
        self.model = segmentor
        self.own_classes = file.own_classes
        self.bands = tuple(file.bands or ())  # of a TIFF, for a model that was tuned on those
        with as_config_error(str(self.path)):
            self._prepare = ImagePreparer(self.model, file.test_pipeline)
        self.trained_on = file.trained_on or ()
        self._sam_name = os.fspath(sam or DEFAULT_SAM)
        self._examples = ExampleReader(self.model, self._prepare)

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def precision(self) -> str:
        return self.model.protocol.precision

    @cached_property
    def sam(self) -> Sam:
        return Sam(self._sam_name, self.device, self.precision)

    @cached_property
    def detectors(self) -> Detectors:
        tuned_names = self.own_classes.names if self.own_classes else ()
        return Detectors(self.device, self.precision, tuned_names)

    @cached_property
    def looks(self) -> Looks:
        return Looks(self.model)

    @overload
    def __call__(self, image: list | tuple, *args: Any, **kwargs: Any) -> list[Prediction]: ...

    @overload
    def __call__(self, image: Photo | EncodedPhoto, *args: Any, **kwargs: Any) -> Prediction: ...

    def __call__(
        self,
        image: Photo | EncodedPhoto | Sequence[Photo],
        classes: AnyClasses | None = None,
        scores: bool = False,
        **options: Any,
    ) -> Prediction | list[Prediction] | Iterator[Prediction]:
        """Label a photo. A list gives a list of :class:`Prediction`, and a folder an iterator.

        Args:
            image: A path, bytes, a binary file, a PIL image, an RGB array ``(H, W, 3)``, a tensor
                ``(3, H, W)``, or what :meth:`encode` returned; a list of those; or a folder.
            classes: Names, a dict of each name's prompts, a file, or a benchmark's name. A
                model that was tuned on your classes takes those by default. A prompt may be an
                :class:`~hyro_mmseg.Example`, and a list of names may hold a dict of those.
            scores: Also return each class's scores, which take ``4 K H W`` bytes.
            **options: Fields of :class:`~hyro_mmseg.options.Options`: ``background``,
                ``templates``, ``threshold``, ``refine``, ``tile``, ``bands`` and ``objects``.
        """
        chosen = Options(scores=scores, **options)
        query = self.query(classes, chosen)
        for doubt in self.doubts(query.vocabulary, chosen):
            warnings.warn(doubt, stacklevel=2)
        if isinstance(image, list | tuple):
            return [self.predict(one, query, chosen) for one in image]
        if (folder := given_path(image)) and os.path.isdir(folder):
            paths, _ = listing = list_photos(folder)
            if listing.note:
                warnings.warn(listing.note, stacklevel=2)
            return _skipping_bad_photos(self.predict_each(paths, query, chosen), len(paths))
        return self.predict(cast(Photo, image), query, chosen)

    @plain_torch(inference=True)
    def query(self, classes: AnyClasses | None = None, options: Options = DEFAULTS) -> Query:
        """Embed the classes' words and encode their examples once, for any number of photos."""
        split = split_examples(classes)
        read = partial(self._read_words, background=options.background, templates=options.templates)
        tile, bands = self.protocol(options).tile_side, options.bands or self.bands
        samples = self._examples.read(split.examples, self.select, tile, bands)
        if samples:
            vocabulary = list_examples(split, samples, options.background, read)
        else:
            vocabulary = read(split.words)
        things_of(vocabulary, options.objects)  # A bad name is no fault of a photo.
        query = embed(self.model, vocabulary, options.templates)
        return self._examples.add_to(query, samples) if samples else query

    @plain_torch(inference=True)
    def vocabulary(
        self,
        classes: AnyClasses | None = None,
        background: bool = False,
        templates: Templates = None,
    ) -> Vocabulary:
        """Read the classes and embed them, so that a bad name is refused before any photo."""
        split = split_examples(classes)
        if name := next(iter(split.examples), None):
            raise InputError(f'Only words will do here, and not the examples of {name!r}.')
        vocabulary = self._read_words(split.words, background, templates)
        return embed(self.model, vocabulary, templates).vocabulary

    def _read_words(
        self, classes: Classes | None, background: bool, templates: Templates
    ) -> Vocabulary:
        if classes is None and (classes := self.own_classes) is None:
            raise InputError(f'{self.name} has no classes of its own. Name some.')
        read = resolve_literally if self.literal or templates else resolve
        return read(self.model, classes, background, self.trained_on)

    def explain(
        self,
        classes: AnyClasses | None = None,
        background: bool = False,
        templates: Templates = None,
    ) -> str:
        """Say how each class is read, and list its prompts and the background's."""
        options = Options(background=background, templates=templates)
        return explain(self.query(classes, options).vocabulary)

    def doubts(self, vocabulary: Vocabulary, options: Options = DEFAULTS) -> list[str]:
        """Say which of the classes and options will not work as they are probably meant."""
        doubts = []
        if len(vocabulary) == 1:
            doubts.append('With one class, every pixel gets it. Add others, or a background.')
        if options.objects and not things_of(vocabulary, options.objects):
            doubts.append('No class can be counted. Name those to split into objects.')
        return doubts

    def protocol(self, options: Options = DEFAULTS) -> Protocol:
        """Give the model's test protocol, as the options change it."""
        protocol = replace(self.model.protocol, keep_scores=options.scores)
        if options.refine is not None:
            protocol = replace(protocol, refine=options.refine)
        if options.tile is None:
            return protocol
        return replace(protocol, mode='slide', crop_size=options.tile, stride=None)

    @plain_torch(inference=True)
    def encode(
        self, image: Photo, *, tile: int | None = None, bands: Sequence[int] | None = None
    ) -> EncodedPhoto:
        """Run the image encoders, so that each vocabulary after this costs only the head."""
        picture, protocol = (
            read_photo(image, bands or self.bands),
            self.protocol(Options(tile=tile)),
        )
        features = encode_tiles(self.model, self._prepare, picture.pixels, protocol)
        by_tile = dict(zip(protocol.tiles(picture.pixels.shape[:2]), features, strict=True))
        return EncodedPhoto(picture, protocol, by_tile, self.model)

    @plain_torch()
    @torch.no_grad()
    def encode_whole(self, pixels: np.ndarray) -> Features:
        """Encode RGB ``(H, W, 3)`` as a single view, whichever views the protocol takes."""
        return self.model.encode(self.model.protocol.whole_view(self._prepare(pixels)))

    @plain_torch(inference=True)
    def predict(
        self, image: Photo | EncodedPhoto, query: Query, options: Options = DEFAULTS
    ) -> Prediction:
        """Label one photo, with classes that :meth:`query` has read."""
        protocol = self.protocol(options)
        if query.vocabulary.descriptions and not isinstance(image, EncodedPhoto):
            image = self.encode(image, tile=options.tile, bands=options.bands)
        if not isinstance(image, EncodedPhoto):
            picture = read_photo(image, options.bands or self.bands)
            features = encode_tiles(self.model, self._prepare, picture.pixels, protocol)
        elif image.owner is self.model and options.tile in (None, image.protocol.crop_size):
            picture, features = image.picture, iter(image.features.values())
            protocol = replace(image.protocol, keep_scores=options.scores, refine=protocol.refine)
        else:
            raise InputError('That photo was encoded by another predictor, or with another tile.')
        labels = label_features(self.model, features, to_tensor(picture.pixels), query, protocol)
        result = to_prediction(
            labels, picture.pixels, query.vocabulary, picture.path, options.threshold
        )
        result = with_alpha(result, picture.alpha)
        if options.objects:
            result = self.find_objects(result, options.objects, protocol.tile_side)
        if not query.vocabulary.descriptions:
            return result

        @cache
        def ask(word: str, split: bool) -> Prediction:
            own = Options(background=True, refine=options.refine, objects=[word] if split else True)
            return self.predict(image, self.query([word], own), own)

        return add_described(result, ask, lambda: self.looks)

    @plain_torch(inference=True)
    def find_objects(
        self, result: Prediction, objects: Objects = True, tile: int | None = None
    ) -> Prediction:
        """Add objects to a finished result, as ``objects`` and ``tile`` do for a photo."""
        things = things_of(result.vocabulary, objects)
        looks = self.looks if has_siglip(self.model) else None
        found = find_objects(result, things, self.sam, self.detectors, tile, looks)
        return keeping_alpha(result, found)

    @plain_torch(inference=True)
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
        picture = (
            image.picture if isinstance(image, EncodedPhoto) else read_photo(image, self.bands)
        )
        pixels = picture.pixels
        clicks = read_clicks(points, exclude, box, pixels.shape)
        check_prompt(clicks, previous, pixels.shape)
        kept = image.sam_features if isinstance(image, EncodedPhoto) else {}
        if self._sam_name not in kept:
            kept[self._sam_name] = self.sam.encode(pixels, (self.sam.side, self.sam.side))
        found = select_object(self.sam, kept[self._sam_name], pixels.shape[:2], clicks, previous)
        return found if picture.alpha is None else trimmed(found, picture.alpha > 0)

    def predict_each(
        self,
        paths: Iterable[Path],
        query: Query,
        options: Options = DEFAULTS,
        batch_size: int | None = None,
    ) -> Iterator[tuple[Path, Prediction | InputError]]:
        """Give each file with its result, or with its error.

        The next photo is decoded meanwhile, and ``batch_size`` untiled ones are encoded at once:
        by default 1 on a CPU and 8 elsewhere.
        """
        protocol = self.protocol(options)
        if options.objects:  # If a model cannot be loaded, that is no fault of a photo.
            things = things_of(query.vocabulary, options.objects)
            _ = self.sam, self.detectors.searches(query.vocabulary, things)
        usual = 1 if self.device.type == 'cpu' else _GPU_BATCH
        batch_size = 1 if protocol.mode in ('slide', 'windows') else batch_size or usual

        photos = read_ahead(partial(read_photo, bands=options.bands or self.bands), paths)
        for path, photo in encode_in_batches(
            self.model, self._prepare, photos, protocol, batch_size
        ):
            if isinstance(photo, InputError):
                yield path, photo
            else:
                yield path, attempt(path, partial(self.predict, photo, query, options))


def _skipping_bad_photos(results: Iterable[tuple[Path, Any]], total: int) -> Iterator[Prediction]:
    for _, result in tqdm(results, total=total, unit='photo', disable=None):
        if isinstance(result, InputError):
            warnings.warn(f'Skipped: {result}', stacklevel=2)
        else:
            yield result
