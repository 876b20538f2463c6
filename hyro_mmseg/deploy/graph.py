"""The steps from a photo to its labels as one module, with no branch on the data."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hyro_mmseg.errors import InputError
from hyro_mmseg.models import OpenVocabSegmentor
from hyro_mmseg.models.segmentors.encodings import Question
from hyro_mmseg.models.segmentors.labelling import resize
from hyro_mmseg.vocabulary import Vocabulary

_PROMPTS_ENLARGED = 48  # Only those that win the most pixels are brought to full size.
_WITHOUT_EFFECT = ('LoadLabels', 'LoadAnnotations', 'PackOpenVocabInputs', 'PackSegInputs')


class LabellingGraph(nn.Module):
    """Map uint8 RGB ``(H, W, 3)`` to labels and confidence ``(H, W)``, for fixed classes."""

    def __init__(
        self,
        model: OpenVocabSegmentor,
        pipeline: Sequence[Mapping],
        vocabulary: Vocabulary,
        question: Question,
    ) -> None:
        super().__init__()
        if model.protocol.mode == 'slide' or model.protocol.shortlist:
            raise InputError('An ONNX file cannot hold tiles or a shortlist. Turn them off.')
        self.model, self._question = model, question
        self._resizes = [step for step in pipeline[1:] if step['type'] not in _WITHOUT_EFFECT]
        for step in self._resizes:
            if step['type'] not in ('ResizeShortSide', 'ResizeToSquare'):
                raise InputError(f"An ONNX file cannot hold the test pipeline's {step['type']}.")
        votes = list(enumerate(vocabulary.votes))
        classes = ([p for p, vote in votes if vote == i] for i in range(len(vocabulary)))
        self._synonyms = [own for own in classes if own[1:]]
        self._votes = torch.tensor(vocabulary.votes)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        model, size = self.model, (image.shape[0], image.shape[1])
        views = model.protocol.views(self._prepare(image))
        scores = model.protocol.all_scores(model.decode(model.encode(views), self._question))

        wins = (scores == scores.amax(0)).float().sum((1, 2)) + scores.amax((1, 2))
        prompts = wins.topk(min(len(scores), _PROMPTS_ENLARGED)).indices
        confidence, places = resize(scores[prompts], size).max(0)
        if model.protocol.activation == 'softmax' and self._synonyms:
            # As in label_pixels, a class counts with its best prompt alone.
            lesser = sum(scores[own].sum(0) - scores[own].amax(0) for own in self._synonyms)
            total = scores.sum(0) - lesser
            confidence = (confidence / resize(total[None], size)[0]).clamp(max=1)
        return self._votes[prompts][places], confidence

    def _prepare(self, image: Tensor) -> Tensor:
        """What ``ImagePreparer`` does with Pillow, in operations that ONNX has."""
        pixels = image.permute(2, 0, 1)[None].float()
        for step in self._resizes:
            height, width = _new_size(step, pixels.shape[2], pixels.shape[3])
            for size in ((pixels.shape[2], width), (height, width)):  # Pillow rounds after each.
                pixels = F.interpolate(pixels, size, mode='bilinear', antialias=True)
                pixels = (pixels + 0.5).floor()
        preprocessor = self.model.data_preprocessor
        pixels = pixels[0] if preprocessor.channel_conversion else pixels[0].flip(0)
        if hasattr(preprocessor, 'mean'):
            pixels = (pixels - preprocessor.mean) / preprocessor.std
        return pixels


def _new_size(step: Mapping, height: int, width: int) -> list[Any]:
    """The size after a resizing step, in whole-number arithmetic on sides that are symbols."""
    if step['type'] == 'ResizeToSquare':
        return [step['size']] * 2

    def scaled(side: int, old: Any, new: int) -> Any:
        return (2 * side * new + old) // (2 * old)

    short, long = torch.sym_min(height, width), torch.sym_max(height, width)
    sides = [scaled(side, short, step['size']) for side in (height, width)]
    if limit := step.get('max_size'):
        limits = (scaled(side, long, limit) for side in (height, width))
        sides = [torch.sym_min(*pair) for pair in zip(sides, limits, strict=True)]
    return [torch.sym_max(side, 1) for side in sides]
