"""Labelling the samples that MMSeg's loops pass around."""

from dataclasses import replace
from typing import Any

import torch
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from torch import Tensor

from hyro_mmseg._inference.encoding import encode_tiles, to_tensor
from hyro_mmseg._inference.maps import LabelMap
from hyro_mmseg._inference.pipeline import label_features, score_prompts
from hyro_mmseg._inference.preparing import ImagePreparer
from hyro_mmseg._inference.prompts import label_by_best_prompt
from hyro_mmseg._words.query import Query
from hyro_mmseg._words.resolving import with_model_prompts
from hyro_mmseg.datasets import LoadImage
from hyro_mmseg.vocabulary import Vocabulary

_FLIPPED_AXES = {'horizontal': (-1,), 'vertical': (-2,), 'diagonal': (-2, -1)}


def vocabulary_of(model: Any, sample: SegDataSample) -> Vocabulary:
    """Give a sample's own classes, or else the model's, with the model's prompts for them."""
    return with_model_prompts(model, Vocabulary.of(sample.get('vocabulary', model.vocabulary)))


def label_sample(model: Any, image: Tensor, sample: SegDataSample, query: Query) -> None:
    """Label a sample from its input ``(3, H, W)``, and from its ``photo`` if it has one."""
    image, photo = without_padding(image, sample), sample.get('photo')
    if 'ori_shape' not in sample:
        sample.set_metainfo({'ori_shape': tuple(image.shape[1:])})
    protocol = sample.get('protocol', model.protocol)
    if as_logits := sample.get('as_logits', model.returns_logits):
        protocol = replace(protocol, keep_scores=True)

    unscaled = image if photo is None else to_tensor(photo.pixels)
    tiles = protocol.tiles(unscaled.shape[1:])
    if len(tiles) == 1:
        features = iter([model.encode(protocol.views(image, unscaled.shape[1:]))])
    elif photo is None:
        features = (model.encode(protocol.views(tile.of(image))) for tile in tiles)
    else:
        prepare = ImagePreparer(model, [LoadImage(), photo.resize])
        features = encode_tiles(model, prepare, photo.pixels, protocol)

    vocabulary, size = query.vocabulary, tuple(sample.ori_shape)
    if len(tiles) == 1 and not protocol.refine and protocol.mode != 'windows':
        # The labels are the same either way. Model files promise the seg_logits that these give.
        prompts = score_prompts(model, next(features), query, protocol)
        result, _ = label_by_best_prompt(prompts, vocabulary, size, protocol.keep_scores)
    else:
        result = label_features(model, features, unscaled, query, protocol, size)
    put_result(sample, result, vocabulary, as_logits)


def without_padding(image: Tensor, sample: SegDataSample) -> Tensor:
    """Cut off what the data preprocessor added to an image ``(3, H, W)``."""
    _, right, _, bottom = sample.get('img_padding_size', (0, 0, 0, 0))
    return image[:, : image.shape[1] - bottom, : image.shape[2] - right]


def put_result(
    sample: SegDataSample, result: LabelMap, vocabulary: Vocabulary, as_logits: bool = False
) -> SegDataSample:
    """Store labels and any scores in a sample, turned back if its image was flipped.

    With ``as_logits``, the softmax of ``seg_logits`` gives the scores, as MMSeg's TTA expects.
    """
    labels, scores = result.labels[None], result.scores
    if sample.get('flip'):
        axes = _FLIPPED_AXES[sample.get('flip_direction') or 'horizontal']
        labels, scores = labels.flip(axes), None if scores is None else scores.flip(axes)
    if 'vocabulary' not in sample:
        sample.set_metainfo({'vocabulary': vocabulary})
    sample.pred_sem_seg = PixelData(data=labels)
    if scores is not None:
        if as_logits:
            scores = scores.clamp_(min=torch.finfo(scores.dtype).tiny).log_()
        sample.seg_logits = PixelData(data=scores)
    return sample
