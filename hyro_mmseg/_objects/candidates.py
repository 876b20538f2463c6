"""Masks that might each be one object: the label map's own parts, and SAM's answers to prompts."""

from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np

from hyro_mmseg._instance import box_of
from hyro_mmseg._objects.masks import logits_of, spread_points
from hyro_mmseg._objects.sam import Role, Sam, SamFeatures
from hyro_mmseg._objects.views import View

_POINTS_ACROSS = 18  # A part gets this many points for each photo's side that it measures,
_MOST_POINTS = 10  # but no more than this many.
_LABEL_WEIGHT = 1.5  # in logits: how far the label map pulls a mask towards its own edge


class Source(IntEnum):
    """Where a candidate comes from."""

    PART = 0
    CLASS = 1
    """All the parts of a class together, since something may hide the middle of an object."""
    PART_BOX = 2
    CLASS_BOX = 3
    FIRST_OF_POINT = 4
    SECOND_OF_POINT = 5
    THIRD_OF_POINT = 6


class Candidates(NamedTuple):
    """``n`` masks on a view's grid.

    Attributes:
        logits: ``(n, h, w)``, above 0 inside a mask.
        labels: ``(n,)``, the class that has most of each mask.
        quality: ``(n,)``, the IoU that SAM expects. It is 0 for the label map's own masks.
        sources: ``(n,)`` of :class:`Source`.
        points: ``(p, 2)``, the cells that were clicked. The last ``3 p`` masks are their answers.
    """

    logits: np.ndarray
    labels: np.ndarray
    quality: np.ndarray
    sources: np.ndarray
    points: np.ndarray


def propose(sam: Sam, features: SamFeatures, view: View) -> Candidates:
    """Offer each part of the view as it is, ask SAM about its box, and click on it."""
    masks, sources = list(view.parts), [Source.PART] * len(view.parts)
    for label in view.classes:
        if sum((view.labels[part] == label).any() for part in view.parts) > 1:
            masks.append(view.labels == label)
            sources.append(Source.CLASS)
    in_boxes, quality = ask_about_boxes(sam, features, np.array(masks))
    box_sources = np.where(np.array(sources) == Source.PART, Source.PART_BOX, Source.CLASS_BOX)
    first = _with_classes(
        view,
        np.concatenate([logits_of(np.array(masks)), in_boxes]),
        np.concatenate([np.zeros(len(masks)), quality]),
        np.concatenate([sources, box_sources]),
        np.zeros((0, 2), int),
    )
    return add_clicks(sam, features, view, first, view.parts)


def add_clicks(
    sam: Sam, features: SamFeatures, view: View, candidates: Candidates, regions: np.ndarray
) -> Candidates:
    """Add SAM's three masks for each of some points, spread over ``regions`` ``(r, h, w)``."""
    sides = np.sqrt(regions.sum((1, 2)) * view.cell_area)
    counts = np.clip(np.rint(_POINTS_ACROSS * sides), 1, _MOST_POINTS).astype(int)
    points = np.concatenate([spread_points(*pair) for pair in zip(regions, counts, strict=True)])
    places = (points[:, None] + 0.5) / view.labels.shape[::-1]
    logits, quality = sam.decode(features, places, [Role.INSIDE])
    sources = np.tile(Source.FIRST_OF_POINT + np.arange(3), len(points))
    added = _with_classes(view, np.concatenate(logits), quality.ravel(), sources, points)
    return Candidates(*map(np.concatenate, zip(candidates, added, strict=True)))


def ask_about_boxes(
    sam: Sam, features: SamFeatures, masks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """SAM's logits ``(n, h, w)`` and quality ``(n,)`` for the box around each mask."""
    corners = np.reshape([box_of(mask) for mask in masks], (-1, 2, 2)) / masks.shape[:0:-1]
    logits, quality = sam.decode(features, corners, [Role.TOP_LEFT, Role.BOTTOM_RIGHT])
    return logits[:, 0], quality[:, 0]


def pulled_to_labels(logits: np.ndarray, labels: np.ndarray, view: View) -> np.ndarray:
    """Raise each mask's logits where the label map has its class, and lower them elsewhere."""
    signs = {label: np.where(view.labels == label, 1, -1).astype(np.float32) for label in {*labels}}
    pulls = {label: cv2.GaussianBlur(sign, (0, 0), 1.5) for label, sign in signs.items()}
    return logits + _LABEL_WEIGHT * np.array([pulls[label] for label in labels])


def _with_classes(
    view: View, logits: np.ndarray, quality: np.ndarray, sources: np.ndarray, points: np.ndarray
) -> Candidates:
    """Give each mask the class that its cells vote for, by their confidence."""
    ballots = (view.labels == view.classes[:, None, None]) * view.confidence
    labels = view.classes[np.tensordot(logits > 0, ballots, ((1, 2), (1, 2))).argmax(1)]
    return Candidates(pulled_to_labels(logits, labels, view), labels, quality, sources, points)
