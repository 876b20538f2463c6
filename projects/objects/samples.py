"""What the ranker learns from: the candidates of train photos, with their true IoUs.

The default model has trained on the benchmarks' photos, and labels them too well. So their label
maps come mostly from ``hyro-mini``.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from hyro_mmseg import IGNORE_INDEX, Prediction, Predictor
from hyro_mmseg.inference.objects.boxes import Detectors, NoDetectors
from hyro_mmseg.inference.objects.candidates import Candidates, propose
from hyro_mmseg.inference.objects.cues import Cues, describe, shared_cells
from hyro_mmseg.inference.objects.doubts import class_leads
from hyro_mmseg.inference.objects.looks import has_siglip
from hyro_mmseg.inference.objects.ranking import competitors
from hyro_mmseg.inference.objects.splitting import MAX_OBJECTS, SMALLEST_REGION
from hyro_mmseg.inference.objects.views import connected_regions, input_size, share_out, to_grid
from projects.objects.data import Example, Folder, Split
from projects.objects.products import laid_out, read_products

_VOC_PHOTOS = 80
_CROWDED = 4  # objects in a photo
_LARGE = 0.1  # A product with more of its photo than this is sharp enough to copy.
_WORDS = 2  # of a photo of COCO that are asked for alone


class Sample(NamedTuple):
    """The ``n`` candidates of one photo.

    Attributes:
        truth: ``(n, 2)``, their true IoUs and purities.
        is_labelled: ``(n,)``, whether those are known.
        competes: ``(n, n)``, whether only one of two can be chosen.
    """

    cues: Cues
    truth: np.ndarray
    is_labelled: np.ndarray
    competes: np.ndarray


class Question(NamedTuple):
    """A photo, with the label map that a ``model`` gave, and the detectors to ask."""

    example: Example
    model: Predictor
    result: Prediction
    detectors: Detectors


class _OnlyOwl(Detectors):
    """Asks OWL-ViT for COCO's things too, since few other things have labelled objects."""

    def __init__(self, usual: Detectors) -> None:
        super().__init__(torch.device('cpu'))
        self.owl, self.coco_words = usual.owl, {}


def gather(predictor: Predictor, root: Path) -> Iterator[Sample]:
    mini = Predictor('hyro-mini', device=predictor.device)
    sets = (ask(predictor, mini, root) for ask in (_voc, _coco, _heads, _products, _copies))
    for question in chain.from_iterable(sets):
        yield from _describe(predictor, question)


def judge(candidates: Candidates, example: Example) -> tuple[np.ndarray, np.ndarray]:
    """Give each candidate's best IoU and its purity ``(n, 2)``, and whether those are known."""
    classes, ids = (to_grid(values, candidates.logits.shape[1:]) for values in example[1:])
    whole = candidates.logits > 0
    masks = whole & (classes != IGNORE_INDEX)
    own_class = classes == candidates.labels[:, None, None]
    areas, best = np.maximum(masks.sum((1, 2)), 1), np.zeros(len(masks))
    for number in np.unique(ids[ids > 0]):
        shared = (masks & own_class)[:, ids == number].sum(1)
        best = np.maximum(best, shared / (areas + (ids == number).sum() - shared))
    in_crowds = (masks & own_class & (ids == 0)).sum((1, 2))
    is_labelled = 2 * (areas - in_crowds) > whole.sum((1, 2))
    return np.column_stack([best, (masks & own_class).sum((1, 2)) / areas]), is_labelled


def _voc(predictor: Predictor, mini: Predictor, root: Path) -> Iterator[Question]:
    """Its photos are also seen as other words are: with no boxes, and half with OWL-ViT's."""
    voc, usual = Split('voc20b', 'train', str(root)), predictor.detectors
    every_way = [usual, NoDetectors(predictor.device), _OnlyOwl(usual)]
    mostly_crowded = [
        pair
        for number, pair in enumerate(voc.pairs)
        if number % 6 == 0 or len(np.unique(voc.load(pair).ids)) > _CROWDED
    ]
    for number, example in enumerate(voc.examples(mostly_crowded[:_VOC_PHOTOS])):
        result = replace(mini(example.pixels, voc.vocabulary), things=tuple(voc.things))
        yield from (Question(example, mini, result, one) for one in every_way[: 2 + number % 2])


def _coco(predictor: Predictor, mini: Predictor, root: Path) -> Iterator[Question]:
    """Half of its photos are asked for all classes, and the others for a word at a time."""
    coco, random = Split('coco-panoptic', 'train', str(root)), np.random.default_rng(0)
    for example in coco.examples(coco.pairs[::2]):
        result = replace(mini(example.pixels, coco.vocabulary), things=tuple(coco.things))
        yield Question(example, mini, result, predictor.detectors)
    owl = _OnlyOwl(predictor.detectors)
    for example in coco.examples(coco.pairs[1::2]):
        present = np.unique(example.classes[example.ids > 0]).tolist()
        rare = [label for label in present if coco.things[label] != 'person']
        for label in random.permutation(rare)[:_WORDS]:
            yield _one_word(example.only([label]), predictor, coco.things[label], owl)


def _heads(predictor: Predictor, mini: Predictor, root: Path) -> Iterator[Question]:
    parts = Folder(root / 'person-parts', 'train')
    for number, photo in enumerate(parts.photos):
        model = predictor if number % 2 else mini
        yield _one_word(parts.load(photo, ['head']), model, 'head', predictor.detectors)


def _products(predictor: Predictor, mini: Predictor, root: Path) -> Iterator[Question]:
    for number, (word, absent, example) in enumerate(read_products(predictor, root, 'train')):
        for model in [predictor] if number % 2 else [predictor, mini]:
            yield _one_word(example, model, word, predictor.detectors)
            if absent:
                yield _one_word(example.only([]), model, absent, predictor.detectors)


def _copies(predictor: Predictor, mini: Predictor, root: Path) -> Iterator[Question]:
    random, products = np.random.default_rng(0), read_products(predictor, root, 'train')
    lone = [
        one for one in products if one.example.ids.max() == 1 and one.example.ids.mean() > _LARGE
    ]
    for number, (word, _, thing) in enumerate(lone[::2]):
        drawn = (lone[row] for row in random.integers(len(lone), size=number % 3))
        example = laid_out(thing, [one.example for one in drawn if one.word != word], random)
        yield _one_word(example, predictor if number % 4 else mini, word, predictor.detectors)


def _one_word(example: Example, model: Predictor, word: str, detectors: Detectors) -> Question:
    result = replace(model(example.pixels, [word], background=True), things=(0,))
    return Question(example, model, result, detectors)


def _describe(predictor: Predictor, question: Question) -> Iterator[Sample]:
    example, model, result, detectors = question
    shape, names = example.ids.shape[:2], {index: result.names[index] for index in result.things}
    regions = connected_regions(result.labels, names, SMALLEST_REGION * result.labels.size)
    largest = sorted(regions, key=lambda region: -region.area)[:MAX_OBJECTS]
    boxes = detectors.find(result.image, result.vocabulary, result.things, shape)
    looks = model.looks if has_siglip(model.model) else None
    for view in share_out(result, largest, boxes, shape):
        if len(view.regions) or len(view.boxes.labels):
            features = predictor.sam.encode(result.image[view.window], input_size(view.window))
            candidates = propose(predictor.sam, features, view)
            leads = class_leads(result, view, candidates, looks)
            shared = shared_cells(candidates.logits > 0)
            cues = describe(candidates, view, shared, features, leads)
            yield Sample(cues, *judge(candidates, example), competitors(candidates, view, shared))
