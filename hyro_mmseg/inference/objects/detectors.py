"""Two detectors, whose boxes show the things that are too small or too hidden for the label map.

DETR (Carion et al., 2020) knows only COCO's 80 things, and is the better one for those. OWL-ViT
(Minderer et al., 2022) takes any words. Their last layers always run in float32, for exact boxes.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from hyro_mmseg.models.backbones.pretrained import Pretrained
from hyro_mmseg.utils.int8 import use_int8
from hyro_mmseg.utils.isolation import plain_torch
from hyro_mmseg.utils.precision import run_in

DETR, OWL = 'facebook/detr-resnet-50', 'google/owlvit-base-patch32'

_REMEDY = 'Objects need it. For a machine that is offline, copy it into the Hugging Face cache.'
_DETR_PIXELS = 576 * 768
_NORM_EPSILON = 1e-5  # of DETR's batch norms
_OWL_EVEN = -2.2  # the logit at which a box is about as often right as wrong
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CLIP = (0.4815, 0.4578, 0.4082), (0.2686, 0.2613, 0.2758)


class Detr:
    """DETR, by its name on the Hugging Face hub or from a folder."""

    def __init__(self, name: str, device: torch.device, precision: str = 'float32') -> None:
        model = Pretrained(name, _REMEDY).load_with_transformers('DetrForObjectDetection')
        self.columns: dict[str, int] = model.config.label2id
        _fold_norms(model.model.backbone)
        self._model = model.to(device).to(memory_format=torch.channels_last)
        if precision == 'int8':
            use_int8(model.model.encoder)
        self._device, self._precision = device, precision

    @plain_torch(inference=True)
    def encode(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give boxes ``(n, 4)`` from 0 to 1, and the probability of each of the ``columns``."""
        shape = np.array(pixels.shape[:2])
        size = np.clip(shape * np.sqrt(_DETR_PIXELS / shape.prod()), 64, 2048).astype(int).tolist()
        image = _prepare(pixels, size, _IMAGENET, self._device)
        model = self._model
        states = run_in(self._precision, lambda x: model.model(x).last_hidden_state[0], image)
        boxes, logits = model.bbox_predictor(states), model.class_labels_classifier(states)
        return _corners(boxes.sigmoid()), logits.softmax(1).cpu().numpy()

    def detect(self, pixels: np.ndarray, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Give boxes ``(n, 4)`` from 0 to 1, and their strengths ``(n, words)`` from 0 to 1."""
        boxes, scores = self.encode(pixels)
        return boxes, scores[:, [self.columns[word] for word in words]] ** 2  # It is too sure.


class Owl:
    """OWL-ViT, by its name on the Hugging Face hub or from a folder."""

    def __init__(self, name: str, device: torch.device, precision: str = 'float32') -> None:
        files = Pretrained(name, _REMEDY)
        self._model = files.load_with_transformers('OwlViTForObjectDetection').to(device)
        self._tokenizer = files.load_tokenizer()
        if precision == 'int8':
            use_int8(self._model.owlvit.vision_model.encoder)
        self._device, self._precision = device, precision
        self._text: dict[str, np.ndarray] = {}

    @plain_torch(inference=True)
    def encode(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give boxes ``(n, 4)`` from 0 to 1, and for each the weights and bias of its logits."""
        side = self._model.config.vision_config.image_size
        image = _prepare(pixels, [side, side], _CLIP, self._device)
        grid = run_in(self._precision, lambda x: self._model.image_embedder(x)[0], image)
        patches, head = grid.flatten(1, 2), self._model.class_head
        weights = [F.normalize(head.dense0(patches), dim=-1), head.logit_shift(patches)]
        scaled = (F.elu(head.logit_scale(patches)) + 1) * torch.cat(weights, -1)
        return _corners(self._model.box_predictor(patches, grid)[0]), scaled[0].cpu().numpy()

    def detect(self, pixels: np.ndarray, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Give boxes ``(n, 4)`` from 0 to 1, and their strengths ``(n, words)`` from 0 to 1."""
        boxes, weights = self.encode(pixels)
        logits = weights[:, :-1] @ self._embed(words).T + weights[:, -1:]
        return boxes, 1 / (1 + np.exp(_OWL_EVEN - logits.clip(-30, 30)))

    @plain_torch(inference=True)
    def _embed(self, words: Sequence[str]) -> np.ndarray:
        if new := [word for word in words if word not in self._text]:
            length = self._model.config.text_config.max_position_embeddings
            sentences = [f'a photo of a {word}' for word in new]
            rows = self._tokenizer(sentences, truncation=True, max_length=length)['input_ids']
            # The embedding is read at the highest token, which ends the text, so 0 can pad it.
            ids = nn.utils.rnn.pad_sequence([*map(torch.tensor, rows)], batch_first=True)
            clip = self._model.owlvit
            text = clip.text_projection(clip.text_model(ids.to(self._device)).pooler_output)
            self._text.update(zip(new, F.normalize(text, dim=1).cpu().numpy(), strict=True))
        return np.stack([self._text[word] for word in words])


@plain_torch()
def _fold_norms(backbone: nn.Module) -> None:
    """Merge each frozen batch norm into the convolution before it, which saves time."""
    layers = [pair for pair in backbone.named_modules() if hasattr(pair[1], 'weight')]
    for (_, conv), (name, norm) in pairwise(layers):
        if hasattr(norm, 'running_var'):
            moments = norm.running_mean, norm.running_var, _NORM_EPSILON
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight, conv.bias, *moments, norm.weight, norm.bias
            )
            parent, _, own = name.rpartition('.')  # Older torch has no `set_submodule`.
            setattr(backbone.get_submodule(parent), own, nn.Identity())


def _prepare(pixels: np.ndarray, size: list[int], moments: tuple, device: torch.device) -> Tensor:
    """Resize RGB uint8 ``(H, W, 3)``, and normalise it by a mean and a standard deviation."""
    photo = torch.tensor(np.ascontiguousarray(pixels)).permute(2, 0, 1)[None]
    image = F.interpolate(photo, size, mode='bicubic', antialias=True).to(device) / 255
    mean, std = (image.new_tensor(values)[:, None, None] for values in moments)
    return (image - mean) / std


def _corners(boxes: Tensor) -> np.ndarray:
    """Convert centres and sizes to left, top, right and bottom."""
    centres, sizes = boxes.chunk(2, dim=1)
    return torch.cat([centres - sizes / 2, centres + sizes / 2], 1).clamp(0, 1).cpu().numpy()
