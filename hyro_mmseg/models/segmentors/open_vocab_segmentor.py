"""The segmentor: where backbone, necks and head meet."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import torch
from mmengine.structures import PixelData
from mmseg.models.segmentors import BaseSegmentor
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from torch import Tensor
from torch.nn.utils import parametrize

from hyro_mmseg.errors import InputError
from hyro_mmseg.models.segmentors.caches import FeatureCache, OutputCache
from hyro_mmseg.models.segmentors.objective import Objective
from hyro_mmseg.models.segmentors.protocol import Protocol
from hyro_mmseg.models.segmentors.shortlist import shortlist
from hyro_mmseg.models.segmentors.targets import Target
from hyro_mmseg.models.weights import BASE_DIGEST, describe_mismatch, digest_of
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
        vocabulary: For samples that bring none, in any form that ``Vocabulary.of`` reads.
        template: The sentence that a prompt is put into, at ``{}``. Of several, the embeddings
            are averaged.
        frozen: Names of the parts above that are not to be trained.
        ignore_index: The label of an ignored pixel. MMSeg's own data sets use 255.
        train_cfg, test_cfg: The fields of :class:`Objective` and of :class:`Protocol`.
        data_preprocessor: Changes to the default, which normalises as the backbone needs.
        pretrained: Only ``None``, which MMSeg's ``init_model`` passes.
    """

    def __init__(
        self,
        backbone: Mapping,
        decode_head: Mapping,
        neck: Mapping | None = None,
        text_neck: Mapping | None = None,
        auxiliary_head: Mapping | None = None,
        vocabulary: Vocabulary | str | Sequence[str] | Mapping = 'coco-stuff',
        template: str | Sequence[str] = 'A photo of a {} in the scene',
        frozen: Sequence[str] = (),
        ignore_index: int = IGNORE_INDEX,
        train_cfg: Mapping | None = None,
        test_cfg: Mapping | None = None,
        data_preprocessor: Mapping | None = None,
        pretrained: None = None,
        init_cfg: dict | None = None,
    ) -> None:
        if pretrained is not None:
            raise InputError('Name base weights in model.backbone, and trained ones in load_from.')
        _checked_templates(template)
        towers = MODELS.build(backbone)
        super().__init__(_preprocessor(towers, ignore_index, data_preprocessor or {}), init_cfg)
        self.backbone = towers
        self.neck = MODELS.build(neck) if neck else None
        self.text_neck = MODELS.build(text_neck) if text_neck else None
        self.decode_head = MODELS.build(decode_head)
        self.auxiliary_head = MODELS.build(auxiliary_head) if auxiliary_head else None
        self.vocabulary = vocabulary
        self.template, self.ignore_index = template, ignore_index

        self._base_names = {n for n, p in towers.named_parameters() if not p.requires_grad}

        self.frozen = (frozen,) if isinstance(frozen, str) else tuple(frozen)
        for name in self.frozen:
            if name not in _PARTS or getattr(self, name) is None:
                raise InputError(f'frozen names {name!r}, and this model has no such part.')
            getattr(self, name).requires_grad_(False)

        self.objective = Objective(**_known('train_cfg', train_cfg, Objective))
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

        test_cfg = _known('test_cfg', test_cfg, Protocol)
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

    def train(self, mode: bool = True) -> 'OpenVocabSegmentor':
        if self._tunes_backbone:
            self._text_cache.clear()  # Weight averaging swaps weights where the cache cannot see.
        return super().train(mode)

    def extract_feat(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """The necked levels of normalised RGB images ``(B, 3, H, W)``."""
        if self.training and self._feature_cache is not None:
            features = self._feature_cache(inputs)
        else:
            features = self.backbone(inputs)
        return features if self.neck is None else self.neck(features)

    def extract_text(
        self, vocabulary: Vocabulary, template: str | Sequence[str] | None = None
    ) -> Tensor:
        """The necked embeddings ``(prompts, D)``, not normalised."""
        templates = _checked_templates(template or self.template)
        sentences = tuple(t.replace('{}', p) for t in templates for p in vocabulary.prompts)

        def embed() -> tuple[Tensor]:
            return (
                self.backbone.encode_text(sentences).unflatten(0, (len(templates), -1)).mean(0),
            )

        text = self._text_cache.get((len(templates), sentences), embed)
        return text[0] if self.text_neck is None else self.text_neck(text)[0]

    def encode_decode(self, inputs: Tensor, vocabulary: Vocabulary | None = None) -> Tensor:
        """Logits ``(B, prompts, h, w)`` on the head's grid, each image seen as one view."""
        text = self.extract_text(vocabulary or self.vocabulary)
        return self.decode_head(self.extract_feat(inputs), text)

    def loss(self, inputs: Tensor, data_samples: Sequence[SegDataSample]) -> dict[str, Tensor]:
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
        samples = list(data_samples or (SegDataSample() for _ in inputs))
        for image, sample in zip(inputs, samples, strict=True):
            _, right, _, bottom = sample.get('img_padding_size', (0, 0, 0, 0))
            image = image[:, : image.shape[1] - bottom, : image.shape[2] - right]
            if 'ori_shape' not in sample:
                sample.set_metainfo({'ori_shape': tuple(image.shape[1:])})
            views = sample.get('protocol', self.protocol).views(image)
            self.label(self.extract_feat(views), sample)
        return samples

    @torch.no_grad()
    def label(self, features: Sequence[Tensor], sample: SegDataSample) -> SegDataSample:
        """The rest of :meth:`predict`, from the features of one image's views."""
        vocabulary, protocol = self._vocabulary_of(sample), sample.get('protocol', self.protocol)
        text = self.extract_text(vocabulary, sample.get('template'))
        asked = shortlist(features[-1], text, vocabulary, protocol.shortlist)
        logits = self.decode_head(features, text[asked])
        labels, scores = protocol.decide(logits, vocabulary, tuple(sample.ori_shape), asked)
        if 'vocabulary' not in sample:
            sample.set_metainfo({'vocabulary': vocabulary})
        sample.pred_sem_seg = PixelData(data=labels[None])
        if scores is not None:
            sample.seg_logits = PixelData(data=scores)
        return sample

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
        # MMEngine would only warn, and go on to score a model that is partly random.
        given = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        digest = given.pop(BASE_DIGEST, None)
        state_dict.pop(prefix + BASE_DIGEST, None)
        if mismatch := describe_mismatch(self.state_dict(), given, optional=self.base_weights):
            raise InputError(f'The checkpoint does not fit the model in the config: {mismatch}.')
        if digest is not None and digest != digest_of(self.base_weights.values()):
            raise InputError(
                f'The model was trained on other base weights than {self.backbone.source}. '
                'Name the right ones in model.backbone with --cfg-options.'
            )
        for name, weight in self.base_weights.items():  # or MMEngine would list them as missing
            state_dict.setdefault(prefix + name, weight)
        super()._load_from_state_dict(state_dict, prefix, *args)

    @property
    def _tunes_backbone(self) -> bool:
        return any(parameter.requires_grad for parameter in self.backbone.parameters())

    def _vocabulary_of(self, sample: SegDataSample) -> Vocabulary:
        return Vocabulary.of(sample.get('vocabulary', self.vocabulary))

    def _training_question(self, sample: SegDataSample) -> tuple[Vocabulary, Target]:
        """The vocabulary to embed for a training sample, and its target over that vocabulary."""
        vocabulary = self._vocabulary_of(sample)
        target = Target.of(sample, vocabulary, self.ignore_index)
        absent = self.objective.absent_classes
        if absent and self._tunes_backbone and self.auxiliary_head is None:
            # No cache serves a tower that is being trained, so embed only what the head will see.
            target = target.sample_classes(absent, sample.get('seed'))
            return vocabulary.subset(target.kept.nonzero()[:, 0].tolist()), target.as_whole()
        return vocabulary, target


def _known(name: str, settings: Mapping | None, holder: type) -> dict:
    """``settings``, unless one is not a field of the dataclass ``holder``."""
    keys = [field.name for field in fields(holder)]
    if unknown := sorted(set(settings or ()) - set(keys)):
        raise InputError(f'model.{name} has no setting {unknown[0]!r}. It has {", ".join(keys)}.')
    return dict(settings or {})


def _checked_templates(template: str | Sequence[str]) -> tuple[str, ...]:
    templates = (template,) if isinstance(template, str) else tuple(template)
    for one in templates or ['']:
        if '{}' not in one:
            raise InputError(f'The template {one!r} has no {{}} for the class name.')
    return templates


def _preprocessor(backbone: Any, ignore_index: int, changes: Mapping) -> dict:
    return {
        'type': 'SegDataPreProcessor',
        'mean': backbone.mean,
        'std': backbone.std,
        'bgr_to_rgb': True,
        'size_divisor': None if changes.get('size') else 1,
        'seg_pad_val': ignore_index,
        **changes,
    }
