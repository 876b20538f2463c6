"""Finding the objects of a labelled picture: propose, outline, name."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from hyro_mmseg.errors import InputError, first_few
from hyro_mmseg.inference.objects.boxes import Detectors
from hyro_mmseg.inference.objects.candidates import FRINGE, Candidates, add_clicks, gaps, propose
from hyro_mmseg.inference.objects.cues import Leads
from hyro_mmseg.inference.objects.doubts import class_leads, confirmed
from hyro_mmseg.inference.objects.faces import find_faces
from hyro_mmseg.inference.objects.footprints import squared
from hyro_mmseg.inference.objects.looks import Looks
from hyro_mmseg.inference.objects.outlines import draw_objects
from hyro_mmseg.inference.objects.ranking import LOWEST_SCORE, Ranked, rank
from hyro_mmseg.inference.objects.sam import Sam, SamFeatures, trimmed
from hyro_mmseg.inference.objects.views import (
    View,
    connected_regions,
    input_size,
    is_a,
    share_out,
    to_grid,
)
from hyro_mmseg.inference.words.concepts import concept_tree, countable_classes, part_classes
from hyro_mmseg.results.instance import Instance
from hyro_mmseg.results.prediction import Prediction
from hyro_mmseg.vocabulary import IGNORE_INDEX, Vocabulary

MAX_OBJECTS = 100
"""In a photo, or in each tile's worth of one."""

SMALLEST_REGION = 0.0005  # of the photo or tile
_MORE_ROUNDS = 2  # of clicks on what no object explains
_POSSIBLE = 0.2  # Beside an object, only a candidate with this score keeps the class.
_LEAST_PURITY = 0.25  # A region that the ranker believes less than this loses its class,
_LEAST_CONFIDENCE = 0.6  # and so does one in no object, if the label map is less sure than this.


def find_objects(
    result: Prediction,
    things: Sequence[int],
    sam: Sam,
    detectors: Detectors,
    tile: int | None = None,
    looks: Looks | None = None,
) -> Prediction:
    """Add the objects of the classes ``things`` to a result, and give its labels their edges.

    Args:
        tile: Look at a large photo through windows of about this side.
        looks: For a close look at what is in doubt.
    """
    height, width = result.labels.shape
    unit = min(height, tile or height), min(width, tile or width)
    limit = math.ceil(MAX_OBJECTS * height * width / math.prod(unit))
    result = replace(result, things=tuple(things))
    names = {index: result.vocabulary.names[index] for index in things}
    regions = connected_regions(result.labels, names, SMALLEST_REGION * math.prod(unit))
    largest = sorted(regions, key=lambda region: -region.area)
    boxes = detectors.find(result.image, result.vocabulary, things, unit)

    labels, found = result.labels.copy(), []
    for view in share_out(result, largest[:limit], boxes, unit):
        found += [replace(region, score=LOWEST_SCORE) for region in view.thin]
        if len(view.regions) or len(view.boxes.labels):
            features = sam.encode(result.image[view.window], input_size(view.window))
            candidates = propose(sam, features, view)
            leads = class_leads(result, view, candidates, looks)
            candidates, ranked = _search(sam, features, view, candidates, leads)
            drawn = dict(draw_objects(sam, features, result, view, candidates, ranked))
            found += confirmed(drawn, result, view, ranked, looks) if looks else drawn.values()
            _clear_labels(labels[view.window], view, candidates, ranked, things)

    found = [one for one in map(partial(_narrowed, result), found) if one.label in things]
    walled = [i for i in things if any(is_a(result.vocabulary, i, c) for c in ('building', 'roof'))]
    found = [squared(one) if one.label in walled else one for one in found]
    on_top = [part for part in part_classes(result.vocabulary) if part not in things]  # as hair is
    found = list(_without_overlaps(found, np.isin(result.labels, [IGNORE_INDEX, *on_top])))
    if max(len(largest), len(found)) > limit:
        warnings.warn(
            f'{result.path or "The photo"} has more than {limit:,} objects, which is the limit, so '
            'some are left out of the objects and the counts. Label it in tiles, or smaller ones.',
            stacklevel=2,
        )
    for one in found:
        labels[one.window][one.crop] = one.label
    kept = sorted(found[:limit], key=lambda one: (one.label, one.box))
    return replace(result, labels=labels, objects=kept)


def _search(
    sam: Sam, features: SamFeatures, view: View, candidates: Candidates, leads: Leads
) -> tuple[Candidates, Ranked]:
    """Rank candidates. In a crowd the first clicks miss some, so click on what is left."""
    ranked = rank(candidates, view, features, leads)
    for _ in range(_MORE_ROUNDS):
        believed = view.regions[ranked.purities[: len(view.regions)] >= _LEAST_PURITY].any(0)
        unexplained = believed & ~(candidates.logits[ranked.chosen] > 0).any(0)
        for point in candidates.points.tolist():
            cv2.circle(unexplained.view(np.uint8), point, FRINGE, 0, cv2.FILLED)
        if not len(left_over := gaps(view, unexplained)):
            break
        candidates = add_clicks(sam, features, view, candidates, left_over)
        ranked = rank(candidates, view, features, leads)
    return candidates, ranked


def _clear_labels(
    labels: np.ndarray, view: View, candidates: Candidates, ranked: Ranked, things: Sequence[int]
) -> None:
    """Give the nearest stuff what was turned down, and the objects with what spilt around them.

    The rest of an object's region stays only where it may be another object, and the label map is
    sure of it. A body part keeps all its labels, since too little of it is worse than too much.
    Only where a detector has seen heads or faces is there enough evidence to label those anew.
    """
    from scipy import ndimage

    coarse = to_grid(labels, view.labels.shape)
    stuff = labels.copy()
    if not (no_stuff := np.isin(coarse, [*things, IGNORE_INDEX])).all():
        _, nearest = ndimage.distance_transform_edt(no_stuff, return_indices=True)
        stuff = to_grid(coarse[tuple(nearest)].astype(np.uint16), labels.shape)
    for label in np.intersect1d(view.faces, view.boxes.labels).tolist():
        shown = find_faces(view, candidates, ranked, label, labels.shape)
        examined = to_grid(ndimage.binary_dilation(view.regions.any(0)), labels.shape)
        np.copyto(labels, stuff, where=examined & (labels == label) & ~shown)
        labels[shown & ~np.isin(labels, [*view.parts, IGNORE_INDEX])] = label
    doubted = np.flatnonzero(ranked.purities[: len(view.regions)] < _LEAST_PURITY)
    rows = np.concatenate([ranked.chosen, doubted])
    for label in np.setdiff1d(np.intersect1d(coarse, things), view.body_parts):
        covered = (candidates.logits[rows[candidates.labels[rows] == label]] > 0).any(0)
        near = (ndimage.distance_transform_edt(~covered) <= FRINGE) & covered.any()
        is_possible = (candidates.labels == label) & (ranked.scores >= _POSSIBLE)
        possible = candidates.logits[is_possible] > 0
        is_apart = 2 * (possible & covered).sum((1, 2)) < (possible & ~covered).sum((1, 2))
        touched = view.regions[(view.regions & covered).any((1, 2))].any(0)
        near |= ndimage.binary_dilation(touched) & ~gaps(view, possible[is_apart].any(0)).any(0)
        pieces, count = ndimage.label((view.labels == label) & ~near)
        confidences = ndimage.mean(view.confidence, pieces, 1 + np.arange(count))
        near |= ~ndimage.binary_dilation(np.r_[False, confidences >= _LEAST_CONFIDENCE][pieces])
        np.copyto(labels, stuff, where=to_grid(near, labels.shape) & (labels == label))


def _narrowed(result: Prediction, one: Instance) -> Instance:
    """Let the label map tell a ``child`` from a ``person``, which DETR cannot."""
    labels, counts = np.unique(result.labels[one.window][one.crop], return_counts=True)
    if (label := int(labels[counts.argmax()])) in (one.label, IGNORE_INDEX):
        return one
    broad = concept_tree().find_noun(result.vocabulary.prompts_of(one.label or 0)[0])
    is_kind = label != result.vocabulary.background and is_a(result.vocabulary, label, broad)
    return replace(one, name=result.names[label], label=label) if is_kind else one


def _without_overlaps(found: Sequence[Instance], taken: np.ndarray) -> Iterator[Instance]:
    """From the best down, give each object the pixels that are left, since views overlap."""
    free = ~taken
    for one in sorted(found, key=lambda one: -one.score):
        own = one.crop & free[one.window]
        if 2 * np.count_nonzero(own) > np.count_nonzero(one.crop & ~taken[one.window]):
            free[one.window] &= ~own
            box, crop = trimmed(one.box, own)
            yield replace(one, box=box, crop=crop)


Objects = bool | str | Sequence[str]
"""``True`` for the classes that can be counted, or else the names of those to split."""


def things_of(vocabulary: Vocabulary, objects: Objects) -> tuple[int, ...]:
    """Check a request for objects, and return the indices of the classes that it splits."""
    if isinstance(objects, bool):
        return countable_classes(vocabulary) if objects else ()
    names = [objects] if isinstance(objects, str) else objects
    if not isinstance(names, list | tuple | set):
        raise InputError(f'objects is True, or the names of the classes to split, not {objects!r}.')
    if unknown := [name for name in names if name not in vocabulary.names]:
        known = first_few(map(repr, vocabulary.names), 10)
        raise InputError(
            f'{unknown[0]!r} cannot be split into objects: it is not among the classes, which are '
            f'{known}.'
        )
    return tuple(index for index, name in enumerate(vocabulary.names) if name in names)
