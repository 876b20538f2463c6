"""Released methods that the package no longer calls, written on today's steps."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from mmseg.structures import SegDataSample
from torch import Tensor

from hyro_mmseg._inference.encoding import EncodedPhoto, Features
from hyro_mmseg._inference.labelling import to_prediction
from hyro_mmseg._inference.maps import LabelMap
from hyro_mmseg._inference.pipeline import decode_prompts
from hyro_mmseg._inference.prompts import PromptScores, label_by_best_prompt
from hyro_mmseg._inference.protocol import Protocol
from hyro_mmseg._prediction import Prediction
from hyro_mmseg._words.query import embed
from hyro_mmseg.errors import InputError
from hyro_mmseg.models.segmentors.samples import put_result, vocabulary_of
from hyro_mmseg.vocabulary import Vocabulary


def score_maps(
    self: Any,
    features: Features,
    vocabulary: Vocabulary,
    protocol: Protocol,
    template: str | Sequence[str] | None = None,
) -> Iterable[PromptScores]:
    """Decode one image's features into a coarse map of scores for each prompt."""
    return decode_prompts(self, features, embed(self, vocabulary, template), protocol)


vars(score_maps)['is_alias'] = True  # The pipeline calls any other method of that name.


@torch.no_grad()
def label(self: Any, features: Features | Sequence[Tensor], sample: SegDataSample) -> SegDataSample:
    """Label a sample from what ``encode`` or ``extract_feat`` gave for its views.

    It has no image, so it neither tiles nor refines.
    """
    if not isinstance(features, Features):
        if self.zero_shot is not None and self.neck and not hasattr(features, 'dense'):
            raise InputError('This model blends, so label() needs what encode() returns.')
        features = Features(features, getattr(features, 'dense', features[-1]))
    vocabulary, protocol = vocabulary_of(self, sample), sample.get('protocol', self.protocol)
    maps = self.score_maps(features, vocabulary, protocol, sample.get('template'))
    size = tuple(sample.ori_shape)
    result, _ = label_by_best_prompt(maps, vocabulary, size, protocol.keep_scores)
    return put_result(sample, result, vocabulary)


def decide(
    self: Protocol,
    logits: Tensor,
    vocabulary: Vocabulary,
    size: tuple[int, int],
    asked: Sequence[int] | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Give labels ``(H, W)``, and scores ``(K, H, W)`` if kept, from logits ``(V, prompts, h, w)``.

    ``asked`` says which of the vocabulary's prompts those are; by default all.
    """
    classes = vocabulary.class_of_prompt
    prompts = self.score_maps(logits, classes if asked is None else [classes[i] for i in asked])
    result, _ = label_by_best_prompt(prompts, vocabulary, size, self.keep_scores)
    return result.labels, result.scores


def labelled(
    self: EncodedPhoto, result: LabelMap, vocabulary: Vocabulary, threshold: float | None = None
) -> Prediction:
    """Join a label map to this photo."""
    return to_prediction(result, self.pixels, vocabulary, self.path, threshold)
