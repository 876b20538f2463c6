"""The segmentor: where backbone, necks and head meet."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from mmseg.models.segmentors import BaseSegmentor
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from torch import Tensor, nn
from torch.nn.utils import parametrize

from hyro_mmseg.errors import InputError
from hyro_mmseg.models.segmentors.caches import FeatureCache, OutputCache, fingerprint
from hyro_mmseg.models.segmentors.encodings import Features, Question
from hyro_mmseg.models.segmentors.inference import label_photo
from hyro_mmseg.models.segmentors.labelling import ScoreMaps, label_pixels
from hyro_mmseg.models.segmentors.objective import Objective
from hyro_mmseg.models.segmentors.precision import run_in, store_in
from hyro_mmseg.models.segmentors.protocol import Protocol
from hyro_mmseg.models.segmentors.samples import put_result, without_padding
from hyro_mmseg.models.segmentors.settings import (
    build_head,
    checked_templates,
    known_settings,
    preprocessor_config,
)
from hyro_mmseg.models.segmentors.shortlist import shortlist
from hyro_mmseg.models.segmentors.targets import Target
from hyro_mmseg.models.segmentors.tiles import Tile
from hyro_mmseg.models.segmentors.tuned import TunedClasses
from hyro_mmseg.models.segmentors.zero_shot import ZeroShotBlend
from hyro_mmseg.models.weights import check_and_complete
from hyro_mmseg.vocabulary import IGNORE_INDEX, Vocabulary

_TEXT_CACHE_BYTES = 2**27
_PARTS = ('backbone', 'neck', 'text_neck', 'decode_head', 'auxiliary_head')


@MODELS.register_module()
class OpenVocabSegmentor(BaseSegmentor):
    """Label each pixel with a class of the :class:`Vocabulary` that comes with its sample.

    Args:
        backbone, decode_head: Configs of a ``FrozenBackbone`` and an ``OpenVocabHead``.
        neck, text_neck: Configs of necks for the image levels and for the text embeddings.
        auxiliary_head: Config of a head that only adds a loss, always over all classes.
        vocabulary: For samples that bring none, in any form that ``Vocabulary.of`` reads. In
            a runner, their data set's classes take its place.
        template: The sentence that a prompt is put into, at ``{}``. Of several, the embeddings
            are averaged.
        frozen: Names of the parts above that are not to be trained.
        ignore_index: The label of an ignored pixel. A data set of MMSeg's brings its own.
        train_cfg, test_cfg: The fields of :class:`Objective` and of :class:`Protocol`.
        data_preprocessor: Changes to the default, which normalises as the backbone needs.
        pretrained: Only ``None``, which MMSeg's ``init_model`` passes.
        prompts: Better prompts for some of a data set's classes, by name.
        zero_shot: The arguments of :class:`ZeroShotBlend`, for a model that has one.
        tuned: The arguments of a :class:`TunedClasses` for each time that ``hyro tune`` has run.

    Attributes:
        dataset_ignore_index: The ``ignore_index`` of samples that bring no vocabulary.
        returns_logits: :meth:`predict` gives ``seg_logits`` as MMSeg's TTA needs them.
        test_cache: If set, it keeps the backbone's output for the last few images in testing.
    """

    out_channels = 2  # MMSeg's TTA only asks whether there is more than one.

    def __init__(
        self,
        backbone: Mapping,
        decode_head: Mapping,
        neck: Mapping | None = None,
        text_neck: Mapping | None = None,
        auxiliary_head: Mapping | None = None,
        vocabulary: Vocabulary | str | Sequence[str] | Mapping | None = 'coco-stuff',
        template: str | Sequence[str] = 'A photo of a {} in the scene',
        frozen: Sequence[str] = (),
        ignore_index: int = IGNORE_INDEX,
        train_cfg: Mapping | None = None,
        test_cfg: Mapping | None = None,
        data_preprocessor: Mapping | None = None,
        pretrained: None = None,
        init_cfg: dict | None = None,
        prompts: Mapping[str, str | Sequence[str]] | None = None,
        zero_shot: Mapping | None = None,
        tuned: Sequence[Mapping] = (),
    ) -> None:
        if pretrained is not None:
            raise InputError('Name base weights in model.backbone, and trained ones in load_from.')
        checked_templates(template)
        towers = MODELS.build(backbone)
        super().__init__(
            preprocessor_config(towers, ignore_index, data_preprocessor or {}), init_cfg
        )
        self.backbone = towers
        self.neck = MODELS.build(neck) if neck else None
        self.text_neck = MODELS.build(text_neck) if text_neck else None
        self.decode_head = build_head(decode_head)
        self.auxiliary_head = build_head(auxiliary_head) if auxiliary_head else None
        self.zero_shot = ZeroShotBlend(**zero_shot) if zero_shot else None
        self.tuned: Any = nn.ModuleList(TunedClasses(**one) for one in tuned).requires_grad_(False)
        self.vocabulary = 'coco-stuff' if vocabulary is None else vocabulary
        self.template, self.prompts = template, dict(prompts or {})
        self.ignore_index = ignore_index
        self.dataset_ignore_index: int | None = None
        self.returns_logits = False
        self.test_cache: OutputCache | None = None

        self._base_names = {n for n, p in towers.named_parameters() if not p.requires_grad}

        self.frozen = (frozen,) if isinstance(frozen, str) else tuple(frozen)
        for name in self.frozen:
            if name not in _PARTS or getattr(self, name) is None:
                raise InputError(f'frozen names {name!r}, and this model has no such part.')
            getattr(self, name).requires_grad_(False)

        self.objective = Objective(**known_settings('train_cfg', train_cfg, Objective))
        if self.objective.top_prompts and self.decode_head.loss_decode.activation != 'softmax':
            raise InputError('train_cfg.top_prompts needs SoftmaxLoss.')
        self._text_cache = OutputCache(towers, _TEXT_CACHE_BYTES)
        gigabytes, folder = self.objective.feature_cache_gb, self.objective.feature_cache_dir
        self._feature_cache = (
            FeatureCache(towers, backbone, gigabytes, folder) if gigabytes else None
        )
        if gigabytes and self._tunes_backbone:
            raise InputError(
                'train_cfg.feature_cache_gb needs a backbone without trained adapters.'
            )

        test_cfg = known_settings('test_cfg', test_cfg, Protocol)
        self.protocol = Protocol(
            **{'activation': self.decode_head.loss_decode.activation, **test_cfg}
        )

    @property
    def vocabulary(self) -> Vocabulary:
        return self._vocabulary

    @vocabulary.setter
    def vocabulary(self, value: Vocabulary | str | Sequence[str] | Mapping) -> None:
        self._vocabulary = Vocabulary.of(value)

    @property
    def dataset_meta(self) -> dict:
        """The names and colours that MMSeg draws with: those of the vocabulary in use."""
        return {'classes': self.vocabulary.names, 'palette': self.vocabulary.palette}

    @dataset_meta.setter
    def dataset_meta(self, meta: Mapping) -> None:
        # MMSeg assigns the checkpoint's training classes, whatever the model is asked now.
        if tuple(meta.get('classes') or ()) == self.vocabulary.names and meta.get('palette'):
            self.vocabulary = replace(self.vocabulary, colours=meta['palette'])

    @property
    def base_weights(self) -> dict[str, Tensor]:
        """The pretrained part of the state dict, which a checkpoint may leave out."""
        parameters = self.backbone.named_parameters()
        return {f'backbone.{name}': p for name, p in parameters if name in self._base_names}

    @property
    def optional_keys(self) -> list[str]:
        """Other keys that a checkpoint may lack, since their part has a value for that case."""
        return [
            f'{name}.{key}'
            for name, part in self.named_children()
            for key in getattr(part, 'optional_keys', ())
        ]

    def train(self, mode: bool = True) -> 'OpenVocabSegmentor':
        if self._tunes_backbone:
            self._text_cache.clear()  # Weight averaging swaps weights where the cache cannot see.
        return super().train(mode)

    def extract_feat(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """The necked levels of normalised RGB images ``(B, 3, H, W)``."""
        features = self._run_backbone(inputs)
        return features if self.neck is None else self.neck(features)

    def extract_text(
        self, vocabulary: Vocabulary, template: str | Sequence[str] | None = None
    ) -> Tensor:
        """The necked embeddings ``(prompts, D)``, not normalised."""
        text = self.embed_prompts(vocabulary.prompts, template)
        return text if self.text_neck is None else self.text_neck((text,))[0]

    def embed_prompts(
        self, prompts: Sequence[str], template: str | Sequence[str] | None = None
    ) -> Tensor:
        """The text tower's own embeddings ``(prompts, D)``, averaged over the templates."""
        templates = checked_templates(template or self.template)
        sentences = tuple(t.replace('{}', prompt) for t in templates for prompt in prompts)

        def embed() -> tuple[Tensor]:
            each = self.backbone.encode_text(sentences).unflatten(0, (len(templates), -1))
            return (each.mean(0),)

        return self._text_cache.get((len(templates), sentences), embed)[0]

    def encode(self, views: Tensor) -> Features:
        """Encode the views of one image, normalised RGB ``(V, 3, H, W)``, for any vocabulary."""
        if self.zero_shot is None:
            # Only the blend needs the level before the neck. Subclasses may override extract_feat.
            levels = self.extract_feat(views)
            return Features(levels, levels[-1])
        levels = self._run_backbone(views)
        return Features(levels if self.neck is None else self.neck(levels), levels[-1])

    def as_tuned(self, vocabulary: Vocabulary) -> Vocabulary:
        """The vocabulary with the prompts that any of its bare names had in ``hyro tune``."""
        for tuned in reversed(self.tuned):
            vocabulary = tuned.as_tuned(vocabulary)
        return vocabulary

    def embed_classes(
        self, vocabulary: Vocabulary, template: str | Sequence[str] | None = None
    ) -> Question:
        """All that :meth:`decode` needs to know of a vocabulary."""
        names = [vocabulary.names[vote] for vote in vocabulary.votes]
        text = self.extract_text(vocabulary, template)
        if self.zero_shot is None:
            return Question(names, text, text, text.new_ones(len(text)))
        prompts = vocabulary.prompts
        familiarity = self.zero_shot.familiarity(prompts, self.embed_prompts(prompts))
        return Question(names, text, self.embed_prompts(prompts, template), familiarity)

    def decode(self, features: Features, question: Question) -> Tensor:
        """Logits ``(V, prompts, h, w)`` for the views of one image."""
        logits = run_in(self.protocol.precision, self.decode_head, features.levels, question.text)
        if self.zero_shot is not None:
            logits = self.zero_shot(logits, features.dense, question.own_text, question.familiarity)
        for tuned in self.tuned:
            logits = tuned(logits, features.levels, question.names)
        return logits

    def score_maps(
        self,
        features: Features,
        vocabulary: Vocabulary,
        protocol: Protocol,
        template: str | Sequence[str] | None = None,
    ) -> Iterator[ScoreMaps]:
        """Decode one image's features into a coarse map of scores for each prompt."""
        question = self.embed_classes(vocabulary, template)
        asked = shortlist(features.levels[-1], question.text, vocabulary, protocol.shortlist)
        logits = self.decode(features, question.subset(asked))
        return protocol.score_maps(logits, [vocabulary.votes[prompt] for prompt in asked])

    def freeze_for_testing(self) -> None:
        """Fold in any adapters, and store the image towers in the protocol's precision."""
        if hasattr(self.backbone, 'merge_adapters'):
            self.backbone.merge_adapters()
        if self.protocol.precision != 'float32':
            store_in(self.protocol.precision, self.backbone)

    def encode_decode(self, inputs: Tensor, vocabulary: Vocabulary | None = None) -> Tensor:
        """Logits ``(B, prompts, h, w)`` on the head's grid, each image seen as one view."""
        text = self.extract_text(vocabulary or self.vocabulary)
        return self.decode_head(self.extract_feat(inputs), text)

    def loss(self, inputs: Tensor, data_samples: Sequence[SegDataSample]) -> dict[str, Tensor]:
        if self.zero_shot is not None:
            self.zero_shot.embed_words(self.embed_prompts)
        features = self.extract_feat(inputs)
        vocabularies, targets = zip(*map(self._training_question, data_samples), strict=True)
        with parametrize.cached():
            texts = {v: self.extract_text(v) for v in dict.fromkeys(vocabularies)}
        images = zip(*(level.split(1) for level in features), strict=True)
        losses: dict[str, list[Tensor]] = {}
        for levels, sample, vocabulary, whole in zip(
            images, data_samples, vocabularies, targets, strict=True
        ):
            heads = self.decode_head, self.auxiliary_head
            own = self.objective.losses(
                *heads, levels, texts[vocabulary], whole, sample.get('seed')
            )
            for name, loss in own.items():
                losses.setdefault(name, []).append(loss)
        return {name: torch.stack(values).mean() for name, values in losses.items()}

    @torch.no_grad()
    def predict(
        self, inputs: Tensor, data_samples: Sequence[SegDataSample] | None = None
    ) -> list[SegDataSample]:
        """Give each sample ``pred_sem_seg`` at its ``ori_shape``, and the ``vocabulary`` used.

        A sample may bring its own ``vocabulary``, ``template`` and ``protocol``.
        """
        samples = data_samples or [SegDataSample() for _ in inputs]
        return [self._predict_one(*pair) for pair in zip(inputs, samples, strict=True)]

    @torch.no_grad()
    def label(self, features: Sequence[Tensor], sample: SegDataSample) -> SegDataSample:
        """Label a sample from the necked levels of its views, with no step that needs its image."""
        vocabulary, protocol = self._vocabulary_of(sample), sample.get('protocol', self.protocol)
        maps = self.score_maps(
            Features(features, features[-1]), vocabulary, protocol, sample.get('template')
        )
        result = label_pixels(maps, vocabulary, tuple(sample.ori_shape), protocol.keep_scores)
        return put_result(sample, result, vocabulary)

    def test_step(self, data: dict) -> list[SegDataSample]:
        """Take a batch image by image, since MMSeg's preprocessor wants them all of one size."""
        results = []
        for i in range(len(data['inputs'])):
            one = {key: items[i : i + 1] for key, items in data.items() if items is not None}
            results += super().test_step(one)
        return results

    val_step = test_step

    def _forward(
        self, inputs: Tensor, data_samples: Sequence[SegDataSample] | None = None
    ) -> Tensor:
        vocabularies = {self._vocabulary_of(sample) for sample in data_samples or ()}
        if len(vocabularies) > 1:
            raise InputError("mode='tensor' returns one tensor, so a batch needs one vocabulary.")
        return self.encode_decode(inputs, *vocabularies)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        base, source = self.base_weights, self.backbone.source
        check_and_complete(state_dict, prefix, self.state_dict(), base, source, self.optional_keys)
        super()._load_from_state_dict(state_dict, prefix, *args)

    @property
    def _tunes_backbone(self) -> bool:
        return any(parameter.requires_grad for parameter in self.backbone.parameters())

    def _run_backbone(self, images: Tensor) -> tuple[Tensor, ...]:
        """The backbone's levels, from a cache if there is one, and in testing in its precision."""
        if self.training:
            cached = self._feature_cache
            return self.backbone(images) if cached is None else cached(images)
        run = partial(run_in, self.protocol.precision, self.backbone, images)
        return run() if self.test_cache is None else self.test_cache.get(fingerprint(images), run)

    def _vocabulary_of(self, sample: SegDataSample) -> Vocabulary:
        given = Vocabulary.of(sample.get('vocabulary', self.vocabulary))
        return self.as_tuned(given.with_prompts(self.prompts))

    def _predict_one(self, image: Tensor, sample: SegDataSample) -> SegDataSample:
        image = without_padding(image, sample)
        if 'ori_shape' not in sample:
            sample.set_metainfo({'ori_shape': tuple(image.shape[1:])})
        vocabulary, protocol = self._vocabulary_of(sample), sample.get('protocol', self.protocol)
        if self.returns_logits:
            protocol = replace(protocol, keep_scores=True)

        def score_maps(tile: Tile) -> Iterator[ScoreMaps]:
            features = self.encode(protocol.views(tile.of(image)))
            return self.score_maps(features, vocabulary, protocol, sample.get('template'))

        # Model files promise the same seg_logits in every release, and those are by prompt.
        result = label_photo(
            score_maps, image, vocabulary, protocol, tuple(sample.ori_shape), by_prompt=True
        )
        return put_result(sample, result, vocabulary, self.returns_logits)

    def _training_question(self, sample: SegDataSample) -> tuple[Vocabulary, Target]:
        """The vocabulary to embed for a training sample, and its target over that vocabulary."""
        vocabulary = self._vocabulary_of(sample)
        of_dataset = None if 'vocabulary' in sample else self.dataset_ignore_index
        target = Target.of(
            sample, vocabulary, self.ignore_index if of_dataset is None else of_dataset
        )
        absent = self.objective.absent_classes
        needs_every_prompt = self.objective.top_prompts or self.auxiliary_head is not None
        if absent and self._tunes_backbone and not needs_every_prompt:
            # No cache serves a tower that is being trained, so embed only what the head will see.
            target = target.sample_classes(absent, sample.get('seed'))
            return vocabulary.subset(target.kept.nonzero()[:, 0].tolist()), target.as_whole()
        return vocabulary, target
