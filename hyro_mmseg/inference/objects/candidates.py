"""Masks that might each be one object: the label map's regions, and SAM's answers to prompts."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np

from hyro_mmseg.inference.objects.sam import (
    CERTAIN,
    Role,
    Sam,
    SamFeatures,
    spread_points,
    to_logits,
)
from hyro_mmseg.inference.objects.views import NO_THING, View
from hyro_mmseg.results.instance import bounding_box

FRINGE = 6
"""In cells: how far the label map may spill over an object's true edge."""

_POINTS_ACROSS = 18  # A region gets this many points for each photo's side that it measures,
_MOST_POINTS = 8  # but no more than this many.
_LABEL_WEIGHT = 1.5  # in logits: how far the label map pulls a mask towards its own edge
_SURE = 0.9  # What DETR finds with this strength is not clicked on.
_SMALLEST_GAP = 0.003  # of the photo or tile
_BOX_SLACK = 0.1  # A mask may pass its box by this share of the box's side.


class Origin(IntEnum):
    """Where a candidate comes from."""

    REGION = 0
    CLASS = 1
    """All the regions of a class together, since something may hide the middle of an object."""
    REGION_BOX = 2
    CLASS_BOX = 3
    DETECTOR = 4
    BEST_BOX = 5
    """SAM's other answers to the strongest box of a class, since its first may be only a part."""
    FIRST_OF_POINT = 6
    SECOND_OF_POINT = 7
    THIRD_OF_POINT = 8


class Candidates(NamedTuple):
    """``n`` masks on a view's grid. The view's regions come first, and the clicks' answers last.

    Attributes:
        logits: ``(n, h, w)``, above 0 inside a mask.
        labels: ``(n,)``, the class that each may have.
        quality: ``(n,)``, the IoU that SAM expects. It is 0 for the label map's own masks.
        origins: ``(n,)`` of :class:`Origin`.
        boxes: ``(n,)``, the row of the view's box that each came from, or -1.
        points: ``(p, 2)``, the cells that were clicked. The last ``3 p`` masks are their answers.
    """

    logits: np.ndarray
    labels: np.ndarray
    quality: np.ndarray
    origins: np.ndarray
    boxes: np.ndarray
    points: np.ndarray


def propose(sam: Sam, features: SamFeatures, view: View) -> Candidates:
    """Offer each region as it is, outline its box and the detectors', and click on the rest."""
    pooled, to_click = [], view.regions
    if len(view.regions):
        pooled.append(_from_regions(sam, features, view))
    if len(view.boxes.labels):
        every = np.arange(len(view.boxes.labels))
        pooled.append(detected := _from_boxes(sam, features, view, every, Origin.DETECTOR))
        is_sure = (view.boxes.strengths >= _SURE) & ~view.boxes.by_owl
        explained = (detected.logits[is_sure] > 0).any(0)
        if len(best := view.boxes.best_by_owl()):
            pooled.append(_from_boxes(sam, features, view, best, Origin.BEST_BOX))
        is_touched = (view.regions & explained).sum((1, 2)) > view.regions.sum((1, 2)) / 10
        rest = gaps(view, view.regions[is_touched].any(0) & ~explained)
        to_click = np.concatenate([view.regions[~is_touched], rest])
    return add_clicks(sam, features, view, _joined(pooled), to_click)


def add_clicks(
    sam: Sam, features: SamFeatures, view: View, candidates: Candidates, regions: np.ndarray
) -> Candidates:
    """Add SAM's three masks for each of some points, spread over ``regions`` ``(r, h, w)``."""
    if not len(regions):
        return candidates
    sides = np.sqrt(regions.sum((1, 2)) * view.cell_area)
    counts = np.clip(np.rint(_POINTS_ACROSS * sides), 1, _MOST_POINTS).astype(int)
    points = np.concatenate([spread_points(*pair) for pair in zip(regions, counts, strict=True)])
    places = (points[:, None] + 0.5) / view.labels.shape[::-1]
    logits, quality = sam.decode(features, places, [Role.INSIDE])
    origins = np.tile(Origin.FIRST_OF_POINT + np.arange(3), len(points))
    added = _named_by_labels(view, np.concatenate(logits), quality.ravel(), origins)
    return _joined([candidates, added._replace(points=points)])


def gaps(view: View, unexplained: np.ndarray) -> np.ndarray:
    """Split a mask into its pieces ``(r, h, w)`` that are too thick and large to be a fringe."""
    square = np.ones((FRINGE + 1,) * 2, np.uint8)
    thick = cv2.morphologyEx(unexplained.view(np.uint8), cv2.MORPH_OPEN, square)
    _, ids, stats, _ = cv2.connectedComponentsWithStats(thick)
    large = 1 + np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] * view.cell_area >= _SMALLEST_GAP)
    return ids == large[:, None, None]


def outline(
    sam: Sam,
    features: SamFeatures,
    corners: np.ndarray,
    previous: np.ndarray | None = None,
    ambiguous: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """SAM's logits ``(n, h, w)`` and quality ``(n,)`` for boxes ``(n, 4)`` from 0 to 1.

    If the boxes are ``ambiguous``, each has three masks in a row.
    """
    distinct, rows = np.unique(corners, axis=0, return_inverse=True)
    roles = [Role.TOP_LEFT, Role.BOTTOM_RIGHT]
    masks = sam.decode(features, distinct.reshape(-1, 2, 2), roles, previous, ambiguous)
    logits = np.full_like(masks.logits, -CERTAIN)
    for kept, found, box in zip(logits, masks.logits, distinct, strict=True):
        start, end = box.reshape(2, 2) * found.shape[:0:-1]
        slack = 1 + _BOX_SLACK * (end - start)
        left, top, right, bottom = np.rint(np.r_[start - slack, end + slack]).clip(0).astype(int)
        kept[:, top:bottom, left:right] = found[:, top:bottom, left:right]
    return np.concatenate(logits[rows.ravel()]), masks.quality[rows.ravel()].ravel()


def boxes_around(masks: np.ndarray) -> np.ndarray:
    """The box ``(n, 4)``, from 0 to 1, around each of ``(n, h, w)``."""
    return np.array([bounding_box(mask) for mask in masks]) / (masks.shape[:0:-1] * 2)


def pulled_to_labels(logits: np.ndarray, labels: np.ndarray, label_map: np.ndarray) -> np.ndarray:
    """Raise each mask's logits where the label map has its class, and lower them elsewhere."""
    signs = {label: np.where(label_map == label, 1, -1).astype(np.float32) for label in {*labels}}
    pulls = {label: cv2.GaussianBlur(sign, (0, 0), 1.5) for label, sign in signs.items()}
    return logits + _LABEL_WEIGHT * np.array([pulls[label] for label in labels])


def _from_regions(sam: Sam, features: SamFeatures, view: View) -> Candidates:
    masks, origins = list(view.regions), [Origin.REGION] * len(view.regions)
    classes = np.array([view.labels[region][0] for region in view.regions])
    for label in np.flatnonzero(np.bincount(classes) > 1):
        masks.append(view.regions[classes == label].any(0))
        origins.append(Origin.CLASS)
    in_boxes, quality = outline(sam, features, boxes_around(np.array(masks)))
    box_origins = np.where(np.equal(origins, Origin.REGION), Origin.REGION_BOX, Origin.CLASS_BOX)
    return _named_by_labels(
        view,
        np.concatenate([to_logits(np.array(masks)), in_boxes]),
        np.concatenate([np.zeros(len(masks)), quality]),
        np.concatenate([origins, box_origins]),
    )


def _from_boxes(
    sam: Sam, features: SamFeatures, view: View, rows: np.ndarray, origin: Origin
) -> Candidates:
    corners = view.boxes.corners[rows]
    logits, quality = outline(sam, features, corners, ambiguous=origin == Origin.BEST_BOX)
    rows = rows.repeat(len(logits) // len(rows))
    labels, origins = view.boxes.labels[rows], np.full(len(rows), origin)
    return Candidates(logits, labels, quality, origins, rows, np.zeros((0, 2), int))


def _named_by_labels(
    view: View, logits: np.ndarray, quality: np.ndarray, origins: np.ndarray
) -> Candidates:
    """Give each mask the class that has most of its cells, weighed by their confidence."""
    classes = np.unique(view.labels[view.labels != NO_THING])
    weights = (view.labels == classes[:, None, None]) * view.confidence
    labels = classes[np.tensordot(logits > 0, weights, ((1, 2), (1, 2))).argmax(1)]
    logits = pulled_to_labels(logits, labels, view.labels)
    no_boxes = np.full(len(labels), -1)
    return Candidates(logits, labels, quality, origins, no_boxes, np.zeros((0, 2), int))


def _joined(pooled: Sequence[Candidates]) -> Candidates:
    return Candidates(*map(np.concatenate, zip(*pooled, strict=True)))
