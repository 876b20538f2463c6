"""Asking the detectors for a vocabulary's things, in a photo or in each of its tiles."""

from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import torch

from hyro_mmseg.inference.objects.detectors import DETR, OWL, Detr, Owl
from hyro_mmseg.inference.objects.windows import (
    box_overlaps,
    group_boxes,
    window_around,
)
from hyro_mmseg.inference.words.concepts import concept_tree, detected_things
from hyro_mmseg.inference.words.expansion import PERSON
from hyro_mmseg.models.protocol import Tile, tiles_of
from hyro_mmseg.vocabulary import Vocabulary

_MOST_WORDS = 12  # for one class
_MOST_RIVALS = 40  # for one class
_WEAKEST = 0.12  # A weaker box is never a candidate,
_WEAK, _MOST_WITH_WEAK = 0.4, 30  # and a weak one only while a tile has few.
_SLACK = 0.95  # A box is dropped if it has less than this share of a rival word's strength.
_AMONG_THE_BEST = 0.5  # OWL-ViT's stays anyway, if it has this share of its class's best strength.
_MOST_BOXES = 150  # in a tile
_MOST_BEST = 6  # classes in a view whose best box gets more attention
_SAME_BOX = 0.6  # the IoU from which two boxes of a class are one
_LARGE = 1024  # In a smaller tile, OWL-ViT sees enough of a garment's pixels.
_CLOSER, _CLOSEST = 0.5, 0.35  # the sides of a closer view, as shares of its tile's
_MOST_CLOSER = 3  # such views of one tile
_WHOLE = -1  # the label of a box that only says where to look closer
_BORDER = 0.01  # A box that comes so close to its tile's border may be cut by it.


class Boxes(NamedTuple):
    """``n`` boxes that may each hold an object. One box may be listed for several classes.

    Attributes:
        corners: ``(n, 4)``, as left, top, right and bottom.
        labels: ``(n,)``, the class that it may hold.
        strengths: ``(n,)`` from 0 to 1, the detector's score for that class.
        rivals: ``(n,)``, its best score for any other word.
        by_owl: bool ``(n,)``, whether it is from OWL-ViT, and not from DETR.
    """

    corners: np.ndarray
    labels: np.ndarray
    strengths: np.ndarray
    rivals: np.ndarray
    by_owl: np.ndarray

    def take(self, rows: np.ndarray | list[int]) -> 'Boxes':
        return Boxes(*(values[rows] for values in self))

    def best_by_owl(self) -> np.ndarray:
        """The row of the strongest box of each of the few classes that OWL-ViT is surest of."""
        firsts = np.sort(np.unique(self.labels, return_index=True)[1])  # The strongest come first.
        return firsts[self.by_owl[firsts]][:_MOST_BEST]


NO_BOXES = Boxes(np.zeros((0, 4)), np.zeros(0, int), np.zeros(0), np.zeros(0), np.zeros(0, bool))


class Search(NamedTuple):
    """What a detector is asked for a class: its ``words``, and the ``rivals`` that it is not."""

    words: list[str]
    rivals: list[str]


class Detectors:
    """Gives each class to the detector that suits it. Each is loaded when a class first needs it.

    Args:
        tuned_names: Classes that the model was tuned on. They mean what their examples showed,
            which no detector knows, so they get no boxes. Nor does any other class with examples.
    """

    def __init__(
        self, device: torch.device, precision: str = 'float32', tuned_names: Collection[str] = ()
    ) -> None:
        self._device, self._precision, self._tuned_names = device, precision, tuned_names

    @cached_property
    def detr(self) -> Detr:
        return Detr(DETR, self._device, self._precision)

    @cached_property
    def owl(self) -> Owl:
        return Owl(OWL, self._device, self._precision)

    @cached_property
    def coco_words(self) -> dict[str | None, str]:
        """DETR's word for each concept that it knows."""
        return detected_things()

    def searches(
        self, vocabulary: Vocabulary, things: Sequence[int]
    ) -> list[tuple[Detr | Owl, dict[int, Search]]]:
        """Load the detectors that those classes need, and give each with what it is asked."""
        tree, known = concept_tree(), self.coco_words
        words = {
            index: _own_words(vocabulary, index)
            for index in things
            if vocabulary.names[index] not in self._tuned_names
            and vocabulary.words_of(index) == vocabulary.prompts_of(index)
        }
        closed, open_ended = {}, {}
        for index, own in words.items():
            concepts = [tree.find(word) or word for word in own]
            if concepts[0] in known:
                own = [word for concept, word in known.items() if concept in concepts]
                closed[index] = Search(own, [word for word in known.values() if word not in own])
            else:
                listed = (theirs[0] for theirs in words.values() if theirs[0] not in own)
                open_ended[index] = Search(own, [*listed, *_look_alikes(concepts[0])])
        found: list = [(self.detr, closed)] if closed else []
        return [*found, (self.owl, open_ended)] if open_ended else found

    def find(
        self,
        pixels: np.ndarray,
        vocabulary: Vocabulary,
        things: Sequence[int],
        tile: tuple[int, int],
    ) -> Boxes:
        """Find boxes, in pixels, in overlapping tiles of that size of RGB ``(H, W, 3)``."""
        shape = pixels.shape[0], pixels.shape[1]
        places = tiles_of(shape, tile, (tile[0] - tile[0] // 4, tile[1] - tile[1] // 4))
        found = [NO_BOXES]
        for (detector, searches), place in product(self.searches(vocabulary, things), places):
            if np.ptp(_crop(pixels, place)):  # A raster's nodata is blank.
                found += _search_tile(detector, searches, pixels, place)
        return _distinct(Boxes(*map(np.concatenate, zip(*found, strict=True))))


class NoDetectors(Detectors):
    """Gives no boxes, so that the label map alone proposes objects."""

    def searches(self, vocabulary: Vocabulary, things: Sequence[int]) -> list:
        return []


def _own_words(vocabulary: Vocabulary, index: int) -> list[str]:
    """The prompts of a class that name whole things: those of ``head`` include ``hair``."""
    tree, (first, *others) = concept_tree(), vocabulary.prompts_of(index)
    if sense := dict(enumerate(getattr(vocabulary, 'senses', ()))).get(index):
        kinds = [] if sense.whole else tree.kinds(sense.concept)
        others = [word for word in others if tree.find(word) in kinds]
    return [first, *others][:_MOST_WORDS]


def _look_alikes(concept: str) -> list[str]:
    """The siblings of a concept, but for those that one thing can be too, as a coat a jacket."""
    tree = concept_tree()
    if concept not in tree.natures:
        return []
    lineage = tree.lineage(concept)
    overlapping = {one for kind in tree.kinds(concept) for one in tree.lineage(kind)[1:]}
    kin = {*lineage, *tree.parts(concept), *tree.wholes(concept)}
    kin.update(*map(tree.kinds, {concept, *overlapping.difference(lineage)}))
    near = dict.fromkeys(kind for above in lineage[1:] for kind in tree.kinds(above))
    return [one for one in near if one not in kin][:_MOST_RIVALS]


def _search_tile(
    detector: Detr | Owl, searches: dict[int, Search], pixels: np.ndarray, place: Tile
) -> list[Boxes]:
    """Search a tile. Look closer for small people's bodies, and in a large one their clothes."""
    tree, shape = concept_tree(), (pixels.shape[0], pixels.shape[1])
    size = np.array(_crop(pixels, place).shape[:2])
    on_people = {
        label: search
        for label, search in searches.items()
        if isinstance(detector, Owl)
        and (concept := tree.find(search.words[0]))
        and PERSON in tree.wholes(concept)
        and (size.max() > _LARGE or 'body part' in tree.lineage(concept))
    }
    wholes = {_WHOLE: Search([PERSON], [])} if on_people else {}
    boxes = _placed(_detect(detector, _crop(pixels, place), searches | wholes), place, shape)
    found, people = [boxes.take(boxes.labels != _WHOLE)], boxes.corners[boxes.labels == _WHOLE]
    small = people[(people[:, 2:] - people[:, :2] < _CLOSER * size[::-1]).all(1)]
    for group in sorted(group_boxes(small, _CLOSER * size), key=len, reverse=True)[:_MOST_CLOSER]:
        rows, columns = window_around(small[group], shape, _CLOSEST * size)
        close = Tile(rows.start, columns.start, rows.stop, columns.stop)
        found.append(_placed(_detect(detector, _crop(pixels, close), on_people), close, shape))
    return found


def _crop(pixels: np.ndarray, place: Tile) -> np.ndarray:
    return pixels[place.top : place.bottom, place.left : place.right]


def _detect(detector: Detr | Owl, pixels: np.ndarray, searches: dict[int, Search]) -> Boxes:
    """One detector's likeliest boxes in one picture, with corners from 0 to 1."""
    asked = (word for search in searches.values() for word in (*search.words, *search.rivals))
    columns = {word: column for column, word in enumerate(dict.fromkeys(asked))}
    corners, strengths = detector.detect(pixels, list(columns))
    found = []
    for label, search in searches.items():
        own, rivals = (strengths[:, [columns[w] for w in ws]].max(1, initial=0) for ws in search)
        is_likely = own >= np.maximum(_WEAKEST, _SLACK * rivals)
        if isinstance(detector, Owl):
            is_likely |= own >= max(_WEAKEST, _AMONG_THE_BEST * own.max())
        kinds = np.full(len(own), label), np.full(len(own), isinstance(detector, Owl))
        found.append(Boxes(corners, kinds[0], own, rivals, kinds[1]).take(is_likely))
    boxes = _distinct(Boxes(*map(np.concatenate, zip(*found, strict=True))))
    return boxes.take(
        np.arange(len(boxes.labels))
        < np.where(boxes.strengths < _WEAK, _MOST_WITH_WEAK, _MOST_BOXES)
    )


def _placed(boxes: Boxes, place: Tile, shape: tuple[int, int]) -> Boxes:
    """Move a tile's boxes onto the photo, and drop those that the tile may have cut."""
    limits = np.array([place.left, place.top, place.right, place.bottom])
    at_border = np.abs(boxes.corners - [0, 0, 1, 1]) < _BORDER
    is_cut = (at_border & (limits != [0, 0, shape[1], shape[0]])).any(1)
    corners = np.tile(limits[:2], 2) + boxes.corners * np.tile(limits[2:] - limits[:2], 2)
    has_area = (corners[:, 2:] - corners[:, :2] >= 1).all(1)
    return boxes._replace(corners=corners).take(has_area & ~is_cut)


def _distinct(boxes: Boxes) -> Boxes:
    """Sort boxes from the strongest down, and drop each that repeats one of its class."""
    kept, free = [], np.ones(len(boxes.labels), bool)
    for row in np.argsort(-boxes.strengths, kind='stable').tolist():
        if free[row]:
            kept.append(row)
            ious = box_overlaps(boxes.corners[[row]], boxes.corners)[0][0]
            free &= (ious < _SAME_BOX) | (boxes.labels != boxes.labels[row])
    return boxes.take(kept)
