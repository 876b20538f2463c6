"""The final outlines of the chosen candidates, in the photo's own pixels."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from hyro_mmseg.inference.objects.candidates import Candidates, boxes_around, outline
from hyro_mmseg.inference.objects.cues import border_cells
from hyro_mmseg.inference.objects.ranking import Ranked
from hyro_mmseg.inference.objects.sam import (
    Sam,
    SamFeatures,
    enlarge,
    trimmed,
    without_dithering,
    without_specks,
)
from hyro_mmseg.inference.objects.skin import without_skin
from hyro_mmseg.inference.objects.views import STRIDE, View, input_size, to_grid
from hyro_mmseg.inference.objects.windows import (
    Window,
    box_overlaps,
    group_boxes,
    window_around,
    within,
)
from hyro_mmseg.results.instance import Instance
from hyro_mmseg.results.prediction import Prediction

_FEW = 3  # Up to this many objects are what the photo is of, and get a closer view.
_COARSE = 6  # So may small ones, where a view's cells are wider than this many pixels:
_SMALL = 0.08  # those that have a smaller share of the cells,
_WIDEST, _NARROWEST = 0.6, 0.3  # in a window whose sides have between these shares of the view's.
_CLOSEST = 0.5  # the least such share for a few objects
_FINE = 672, 672  # SAM's input for a window that is not much smaller than its view
_MUCH_SMALLER = 0.6  # of the view's area
_FILLING = 0.6  # A lone object whose box has more of the view than this fills it,
_FRAME = 96  # and gets a frame of this many of SAM's pixels.
_LEAST_KEPT = 0.1  # of its first mask, which may have had all the backdrop
_SURE, _SAME_BOX = 0.8, 0.6  # the strength and the IoU from which a detector's box is the object's
_FIRST_WEIGHT = 0.4  # of an object's first mask, when it is blended with the closer one
_AGREED = 0.95  # If the two have a lower IoU, SAM is asked again with their blend.


class _Layer(NamedTuple):
    """The masks ``(n, h, w)`` of some chosen candidates, on the grid of one encoded window."""

    window: Window
    features: SamFeatures
    rows: np.ndarray
    logits: np.ndarray


def draw_objects(
    sam: Sam,
    features: SamFeatures,
    result: Prediction,
    view: View,
    candidates: Candidates,
    ranked: Ranked,
) -> Iterator[tuple[int, Instance]]:
    """Outline the chosen candidates again, and give each one's row and object.

    Parts cover other things, and small things large ones.
    """
    if not len(rows := ranked.chosen):
        return
    layers = list(_layers(sam, features, result, view, candidates, rows))
    for layer in layers:
        if (shoes := np.isin(candidates.labels[layer.rows], view.footwear)).any():
            layer.logits[shoes] = without_skin(sam, layer.features, layer.logits[shoes])
    shape = result.labels.shape[0], result.labels.shape[1]
    taken = np.zeros(shape, bool)
    for wants_parts in (True, False):
        for window, _, rows, logits in layers:
            own = np.isin(candidates.labels[rows], view.parts) == wants_parts
            for row, one in zip(rows[own], _disjoint(logits[own]), strict=True):
                (left, top, right, bottom), crop = enlarge(one, taken[window].shape)
                others = taken[window][top:bottom, left:right]
                crop &= ~others
                others |= crop
                if crop.any():
                    box, crop = trimmed((window[1].start + left, window[0].start + top), crop)
                    label, score = int(candidates.labels[row]), float(ranked.scores[row])
                    yield int(row), Instance(result.names[label], label, score, box, crop, shape)


def _layers(
    sam: Sam,
    features: SamFeatures,
    result: Prediction,
    view: View,
    candidates: Candidates,
    rows: np.ndarray,
) -> Iterator[_Layer]:
    """Give the masks from the one closer view, and then those of the objects that are not in it."""
    logits, labels, has_no_box = (
        candidates.logits[rows],
        candidates.labels[rows],
        candidates.boxes[rows] < 0,
    )
    size, shares = np.array(result.labels[view.window].shape), _boxes(view, candidates, rows)
    corners = shares * np.tile(size[::-1], 2) + [view.window[1].start, view.window[0].start] * 2

    def spills(own: np.ndarray, window: Window, new: np.ndarray) -> np.ndarray:
        there = view._replace(labels=to_grid(result.labels[window], new.shape[1:]))
        return there.spills(new > 0, labels[own]) & has_no_box[own]

    def redrawn(own: np.ndarray, window: Window, seen: SamFeatures) -> np.ndarray:
        grid = seen.fine.shape[2:]
        first = np.array([_moved(one, view.window, window, grid) for one in logits[own]])
        new = _blended(sam, seen, within(window, corners[own]), first)
        is_same_object = (_ious(new, first) > 0.5) & ~spills(own, window, new)
        return np.where(is_same_object[:, None, None], new, first)

    is_close, least = _for_closer_view(logits, corners, size)
    if len(rows) == 1 and np.prod(shares[0, 2:] - shares[0, :2]) > _FILLING:
        new = _framed(sam, result.image[view.window], shares, logits)
        new = logits if spills(is_close, view.window, new).any() else new
        yield _Layer(view.window, features, rows, new)
    elif is_close.any():
        window = window_around(corners[is_close], result.labels.shape, least * size)
        is_smaller = result.labels[window].size < _MUCH_SMALLER * size.prod()
        close = sam.encode(result.image[window], input_size(window) if is_smaller else _FINE)
        yield _Layer(window, close, rows[is_close], redrawn(is_close, window, close))
    if (again := has_no_box & ~is_close).any():  # A box gives a better outline than a click.
        logits[again] = redrawn(again, view.window, features)
    yield _Layer(view.window, features, rows[~is_close], logits[~is_close])


def _boxes(view: View, candidates: Candidates, rows: np.ndarray) -> np.ndarray:
    """The box of each mask, or a detector's sure one, which also holds a thin handle or leg."""
    corners = boxes_around(np.array([without_specks(one) > 0 for one in candidates.logits[rows]]))
    sure = view.boxes.take(view.boxes.strengths > _SURE)
    ious = box_overlaps(corners, sure.corners)[0] * (candidates.labels[rows, None] == sure.labels)
    for row in np.flatnonzero(ious.max(1, initial=0) > _SAME_BOX):
        corners[row] = sure.corners[ious[row].argmax()]
    return corners


def _for_closer_view(
    logits: np.ndarray, corners: np.ndarray, size: np.ndarray
) -> tuple[np.ndarray, float]:
    """Choose the objects for the one closer view, and the least share of ``size`` that it spans."""
    small, chosen = np.flatnonzero((logits > 0).mean((1, 2)) < _SMALL), np.zeros(len(logits), bool)
    if len(small) and (size / logits.shape[1:]).max() > _COARSE:
        chosen[small[max(group_boxes(corners[small], _WIDEST * size), key=len)]] = True
        return chosen, _NARROWEST
    return chosen | (len(logits) <= _FEW), _CLOSEST


def _framed(sam: Sam, pixels: np.ndarray, box: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Outline a thing that fills its picture. With no room around it, SAM takes the backdrop."""
    colour = np.median(border_cells(pixels.transpose(2, 0, 1)), axis=1)
    side, cells = _FINE[0] - 2 * _FRAME, slice(_FRAME // STRIDE, -_FRAME // STRIDE)
    framed = np.full((*_FINE, 3), colour, np.uint8)
    resized = Image.fromarray(pixels).resize((side, side))
    framed[_FRAME:-_FRAME, _FRAME:-_FRAME] = np.array(resized)
    logits = outline(sam, sam.encode(framed, _FINE), (box * side + _FRAME) / _FINE[0])[0]
    new = logits[:, cells, cells]
    now, before = new[0] > 0, to_grid(first[0], new.shape[1:]) > 0
    is_same_object = _LEAST_KEPT * before.sum() < now.sum() < 2 * (now & before).sum()
    return new if is_same_object else first


def _blended(sam: Sam, features: SamFeatures, corners: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Outline boxes, and blend each mask with its ``first``. SAM settles those that differ much."""
    logits = outline(sam, features, corners)[0]
    is_disputed = _ious(logits, first) < _AGREED
    logits += _FIRST_WEIGHT * (first - logits)
    for row in np.flatnonzero(is_disputed):
        logits[row] = outline(sam, features, corners[[row]], logits[row])[0]
    return logits


def _ious(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    shared, either = (join(new > 0, old > 0).sum((1, 2)) for join in (np.minimum, np.maximum))
    return shared / np.maximum(either, 1)


def _moved(logits: np.ndarray, old: Window, new: Window, grid: tuple[int, ...]) -> np.ndarray:
    """Resample a mask from the grid of one window to the ``grid`` of another."""
    edges = np.array([[new[1].start, new[0].start, new[1].stop, new[0].stop]])
    start, end = within(old, edges).reshape(2, 2) * logits.shape[::-1]
    steps = (end - start) / grid[::-1]
    to_old = np.c_[np.diag(steps), start + steps / 2 - 0.5]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(logits, to_old, grid[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _disjoint(logits: np.ndarray) -> list[np.ndarray]:
    """Where two masks claim a cell, let the surer one keep it."""
    if len(logits) > 1:
        highest = np.sort(logits, axis=0).clip(0)
        logits = logits - np.where(logits == highest[-1], highest[-2], highest[-1])
    return [without_specks(without_dithering(one)) for one in logits]
