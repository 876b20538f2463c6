"""The losses of a training batch, in which each sample may have its own vocabulary."""

from collections.abc import Sequence
from typing import Any

import torch
from mmseg.structures import SegDataSample
from torch import Tensor
from torch.nn.utils import parametrize

from hyro_mmseg.models.segmentors.samples import vocabulary_of
from hyro_mmseg.models.segmentors.targets import Target
from hyro_mmseg.vocabulary import Vocabulary


def batch_losses(
    model: Any, features: Sequence[Tensor], samples: Sequence[SegDataSample]
) -> dict[str, Tensor]:
    """Take each image through the heads, and average each loss over the batch."""
    vocabularies, targets = zip(*(_target(model, sample) for sample in samples), strict=True)
    with parametrize.cached():
        texts = {one: model.extract_text(one) for one in dict.fromkeys(vocabularies)}
    heads = model.decode_head, model.auxiliary_head
    images = zip(*(level.split(1) for level in features), strict=True)
    losses = [
        model.objective.losses(*heads, levels, texts[vocabulary], target, sample.get('seed'))
        for levels, sample, vocabulary, target in zip(
            images, samples, vocabularies, targets, strict=True
        )
    ]
    return {name: torch.stack([own[name] for own in losses]).mean() for name in losses[0]}


def is_trained(module: torch.nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())


def _target(model: Any, sample: SegDataSample) -> tuple[Vocabulary, Target]:
    """Give the vocabulary to embed for a sample, and its target over that vocabulary."""
    vocabulary, objective = vocabulary_of(model, sample), model.objective
    of_dataset = None if 'vocabulary' in sample else model.dataset_ignore_index
    target = Target.of(sample, vocabulary, model.ignore_index if of_dataset is None else of_dataset)
    needs_every_prompt = objective.top_prompts or model.auxiliary_head is not None
    if objective.absent_classes and is_trained(model.backbone) and not needs_every_prompt:
        # No cache serves an encoder that is trained, so embed only what the head will see.
        target = target.sample_classes(objective.absent_classes, sample.get('seed'))
        return vocabulary.subset(target.kept.nonzero()[:, 0].tolist()), target.as_whole()
    return vocabulary, target
