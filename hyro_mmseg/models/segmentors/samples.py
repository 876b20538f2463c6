"""Reading and filling the samples that MMSeg's loops pass around."""

import torch
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from torch import Tensor

from hyro_mmseg.models.segmentors.labelling import LabelMap
from hyro_mmseg.vocabulary import Vocabulary

_FLIPPED_AXES = {'horizontal': (-1,), 'vertical': (-2,), 'diagonal': (-2, -1)}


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
