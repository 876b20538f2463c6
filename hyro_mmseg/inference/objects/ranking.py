"""Naming candidates, or turning them down.

SAM rates a shirt as highly as the person in it, and a detector offers a jacket on every torso. So a
small network weighs all the cues. ``python -m projects.objects fit`` trains it.
"""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hyro_mmseg.inference.objects.candidates import Candidates, Origin
from hyro_mmseg.inference.objects.cues import Cues, Leads, border_cells, describe, shared_cells
from hyro_mmseg.inference.objects.sam import SamFeatures
from hyro_mmseg.inference.objects.views import View

RANKER = Path(__file__).parents[2] / 'assets' / 'ranker.json'
LOWEST_SCORE = 0.35
"""Of an object."""

SURE = 0.75
"""An object with a lower score is doubtful."""

_AMONG_THE_BEST = 0.7  # of the odds of a class's strongest box
_MOST_OVERLAP = 0.4  # of the smaller of two masks of a class
_MOST_BORDER = 0.5  # A mask with more of its view's border than this may be a backdrop.
_MOST_IOU = 0.4  # of masks of two classes, since a cup may lie within its table's outline


class Ranked(NamedTuple):
    """What the ranker makes of ``n`` candidates.

    Attributes:
        scores: ``(n,)``, the IoU that it expects with a true object, or 0 if that is below a half.
        purities: ``(n,)``, the share of each mask that it expects to have the mask's class.
        chosen: The candidates to keep, the best first.
        grouped: Those that were found as members of a group, in one region of the label map.
    """

    scores: np.ndarray
    purities: np.ndarray
    chosen: np.ndarray
    grouped: tuple[int, ...] = ()


def rank(candidates: Candidates, view: View, features: SamFeatures, leads: Leads) -> Ranked:
    """Score the candidates, and choose the good ones that do not repeat a preferred one."""
    masks = candidates.logits > 0
    shared = shared_cells(masks)
    cues = describe(candidates, view, shared, features, leads)
    scores, purities, preferences = run_ranker(cues).T
    scores[view.spills(masks, candidates.labels) & (candidates.boxes < 0)] = 0
    scores[_backdrops(candidates, masks, scores)] = 0
    areas, labels, chosen = shared.diagonal(), candidates.labels, []
    is_group, members = _groups(candidates, view, shared, scores, purities)
    grouped = []
    for row in members:  # It is as good as its group.
        holders = is_group & (labels == labels[row]) & (2 * shared[row] > areas[row])
        scores[row] = max(scores[row], scores[holders].max(initial=LOWEST_SCORE))
        grouped += [row] * bool((candidates.origins[holders] == Origin.REGION).any())
    preferences[members] = 1  # No stray piece of a group may displace them.
    scores[is_group] = purities[is_group] = 0
    free, competes = (scores >= LOWEST_SCORE) & (areas > 1), competitors(candidates, view, shared)
    for row in np.argsort(-preferences, kind='stable').tolist():
        if free[row]:
            chosen.append(row)
            free &= ~competes[row]
    return Ranked(scores, purities, np.array(chosen, int), tuple(grouped))


def competitors(candidates: Candidates, view: View, shared: np.ndarray) -> np.ndarray:
    """Whether only one of two masks can be chosen, as ``(n, n)``.

    A part, such as a coat, never competes with the thing that it lies on.
    """
    areas, labels = shared.diagonal(), candidates.labels
    is_part = np.isin(labels, view.parts)
    overlaps = shared > _MOST_OVERLAP * np.minimum.outer(areas, areas)
    repeats = shared > _MOST_IOU * (areas[:, None] + areas - shared)
    return np.where(labels[:, None] == labels, overlaps, repeats & (is_part[:, None] == is_part))


def _backdrops(candidates: Candidates, masks: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Whether each mask is mostly of what lies around the best one of its class.

    A thing that nearly fills a photo gives its class to the plain backdrop too, and SAM outlines
    that as readily as any object. A detector does not, so its boxes are believed.
    """
    has_no_box, found = candidates.boxes < 0, np.zeros(len(masks), bool)
    is_wide = (border_cells(masks).mean(1) > _MOST_BORDER) & has_no_box
    for label in np.unique(candidates.labels[is_wide]):
        (own,) = np.nonzero(candidates.labels == label)
        best = masks[own[scores[own].argmax()]]
        is_around = is_wide[own] & (2 * (masks[own] & best).sum((1, 2)) < best.sum())
        backdrop = masks[own[is_around]].any(0) & ~best
        found[own] = 2 * (masks[own] & backdrop).sum((1, 2)) > masks[own].sum((1, 2))
    return found & has_no_box


def _groups(
    candidates: Candidates, view: View, shared: np.ndarray, scores: np.ndarray, purities: np.ndarray
) -> tuple[np.ndarray, list[int]]:
    """Find the masks that hold two separate things among OWL-ViT's best, and those things.

    The label map and OWL-ViT both rate a whole street as highly as each house in it. So where such
    a group is believed to have its class, its members are the objects, and the rest of it is not.
    OWL-ViT also offers a thing's parts, so what lies in a mask that is sure is no member.
    """
    boxes, areas = view.boxes, shared.diagonal()
    odds = boxes.by_owl * boxes.strengths / (1.001 - boxes.strengths)
    best = ((boxes.labels[:, None] == boxes.labels) * odds).max(1, initial=0)
    rows = np.flatnonzero(np.isin(candidates.boxes, np.flatnonzero(odds > _AMONG_THE_BEST * best)))
    holds = (shared[:, rows] > 0.8 * areas[rows]) & (areas[:, None] > 1.6 * areas[rows])
    holds &= candidates.labels[:, None] == candidates.labels[rows]
    holds &= ~holds[scores >= SURE].any(0)
    is_apart = shared[np.ix_(rows, rows)] < 0.1 * np.minimum.outer(areas[rows], areas[rows])
    is_group = ((holds @ is_apart) & holds).any(1)
    members, repeats = list[int](), list[int]()
    for column in np.flatnonzero(holds[is_group & (purities > 0.5)].any(0) & ~is_group[rows]):
        # The boxes come from the strongest down.
        (members if is_apart[column, members].all() else repeats).append(int(column))
    is_group[rows[repeats]] = True  # One that runs into a better member is not a further object.
    return is_group | holds[:, members].any(1), rows[members].tolist()


def run_ranker(cues: Cues) -> np.ndarray:
    """Give each candidate's score, purity and preference, as ``(n, 3)``.

    The scores of a thing's several masks are nearly alike. The preference only tells which of them
    is the best.
    """
    names, hidden, hidden_bias, output, output_bias = _read_ranker()
    inputs = np.stack([cues[name] for name in names], axis=1)
    return 1 / (1 + np.exp(-np.tanh(inputs @ hidden + hidden_bias) @ output - output_bias))


@cache
def _read_ranker() -> list[np.ndarray]:
    stored = json.loads(RANKER.read_bytes())
    keys = 'cues', 'hidden', 'hidden_bias', 'output', 'output_bias'
    return [np.array(stored[key]) for key in keys]
