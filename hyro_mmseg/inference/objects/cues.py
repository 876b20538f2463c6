"""Describing candidates to the ranker, by cues that never depend on what their class is.

That is why one ranker serves any words, and any model's label map.
"""

import cv2
import numpy as np

from hyro_mmseg.inference.objects.candidates import Candidates, Origin, boxes_around
from hyro_mmseg.inference.objects.sam import SamFeatures
from hyro_mmseg.inference.objects.views import NO_THING, View
from hyro_mmseg.inference.objects.windows import box_overlaps

Cues = dict[str, np.ndarray]
Leads = dict[int, np.ndarray]
"""For each class that had a look: its two leads in the whole view, and those in its best box."""

_LEADS = 'lead in the view', 'wide lead in the view', 'lead in its best box', 'wide lead in it'
_LEAD_SCALES = 30, 30, 50, 50  # on cosines


def shared_cells(masks: np.ndarray) -> np.ndarray:
    """Count the cells that each two of ``(n, h, w)`` share. The diagonal has the areas."""
    flat = masks.reshape(len(masks), -1).astype(np.float32)
    return np.maximum(flat @ flat.T, np.eye(len(masks), dtype=np.float32))  # No area is 0.


def border_cells(maps: np.ndarray) -> np.ndarray:
    """The outermost cells of each of ``(n, h, w)``, in one row."""
    return np.concatenate([maps[:, 0], maps[:, -1], maps[:, :, 0], maps[:, :, -1]], axis=1)


def describe(
    candidates: Candidates, view: View, shared: np.ndarray, features: SamFeatures, leads: Leads
) -> Cues:
    """Compute each cue for each candidate. ``shared`` is from :func:`shared_cells`."""
    masks, areas = candidates.logits > 0, shared.diagonal()
    sure, possible = (_count(candidates.logits > level) for level in (2, -2))
    cues = {
        'quality': candidates.quality,
        'high quality': candidates.quality**8,
        'stability': sure / np.maximum(possible, 1) * (candidates.quality > 0),
        **{f'from {origin.name.lower()}': candidates.origins == origin for origin in Origin},
        **_label_cues(masks, areas, candidates.labels, view),
        **_shape_cues(masks, areas, view),
        **_detector_cues(candidates, view),
        **_click_cues(candidates, shared),
        **_look_cues(candidates.labels, leads),
    }
    cues |= _best_box_cues(candidates, shared, cues) | _rival_cues(candidates, shared, cues)
    return cues | _appearance_cues(candidates, shared, cues, features)


def _label_cues(masks: np.ndarray, areas: np.ndarray, labels: np.ndarray, view: View) -> Cues:
    """How a mask lies on the label map."""
    own_class, any_thing = view.labels == labels[:, None, None], view.labels != NO_THING
    agreed, disputed = (_flat(masks & where) for where in (own_class, ~own_class))
    agreed_areas, confidence = np.maximum(agreed.sum(1), 1), view.confidence.ravel()
    regions = _flat(np.concatenate([view.regions, np.zeros_like(masks[:1])]))
    in_regions, region_areas = agreed @ regions.T, np.maximum(regions.sum(1), 1)
    around = np.ones((5, 5), np.uint8)
    rings = np.array([cv2.dilate(mask.view(np.uint8), around) > mask for mask in masks])
    ring_areas = np.maximum(_count(rings), 1)
    return {
        'share with its class': agreed.sum(1) / areas,
        'share with any thing': _count(masks & any_thing) / areas,
        'confidence for it': agreed @ confidence / agreed_areas,
        'confidence against it': disputed @ confidence / areas,
        'its class is labelled': own_class.any((1, 2)),
        'size of its class': np.log(_count(own_class) / view.labels.size + 0.003),
        'share in one region': in_regions.max(1) / agreed_areas,
        'share of its regions': (in_regions**2 / region_areas).sum(1) / agreed_areas,
        'share of its class': agreed.sum(1) / np.maximum(_count(own_class), 1),
        'edge on its class': _count(rings & own_class) / ring_areas,
        'edge on other things': _count(rings & any_thing & ~own_class) / ring_areas,
        'length of its edge': np.log1p(ring_areas / np.sqrt(areas)),
    }


def _shape_cues(masks: np.ndarray, areas: np.ndarray, view: View) -> Cues:
    pictures = masks.view(np.uint8)
    widths, heights = 1 + np.array([cv2.boundingRect(picture)[2:] for picture in pictures]).T
    pieces = (cv2.connectedComponentsWithStats(one)[2][1:, cv2.CC_STAT_AREA] for one in pictures)
    y, x = ((np.arange(side, dtype=np.float32) + 0.5) / side - 0.5 for side in masks.shape[1:])
    return {
        'share of the border': np.sqrt(border_cells(masks).mean(1)),
        'nearness to the middle': _flat(masks)
        @ np.exp(-8 * (y[:, None] ** 2 + x**2)).ravel()
        / areas,
        'size': np.log(areas * view.cell_area + 1e-4),
        'share of its box': areas / (widths * heights),
        'share in one piece': np.array([sizes.max(initial=0) for sizes in pieces]) / areas,
    }


def _detector_cues(candidates: Candidates, view: View) -> Cues:
    """What the detectors' boxes say of a mask, whether or not it came from one."""
    boxes, own = view.boxes, boxes_around(candidates.logits > 0)
    ious, holds = box_overlaps(own, boxes.corners)
    is_held = box_overlaps(boxes.corners, own)[1].T > 0.8
    is_source = candidates.boxes[:, None] == np.arange(len(boxes.labels))
    is_kin = candidates.labels[:, None] == boxes.labels
    fits, strengths = np.clip((ious - 0.4) / 0.4, 0, 1), is_kin * boxes.strengths
    support, strongest = _best(fits * strengths), _best(strengths)
    smaller = strengths**2 * (holds > 0.8) * (ious < 0.6)
    return {
        'strength of its box': _best(is_source * strengths),
        'certainty of its box': _best(is_source * strengths) ** 8,
        'rival of its box': _best(is_source * boxes.rivals),
        'fit to its box': _best(is_source * ious),
        'support': support,
        'support beside the strongest': support / (strongest + 0.05),
        'rival support': _best(fits * is_kin * boxes.rivals),
        'lead over its rivals': _best(fits * (strengths - boxes.rivals)),
        'support for other classes': _best(fits * ~is_kin * boxes.strengths),
        'strongest of its class': strongest,
        'strongest of all': np.full(len(own), boxes.strengths.max(initial=0)),
        'smaller boxes in it': np.minimum(smaller.sum(1), 3),
        'smaller boxes beside the strongest': np.minimum(smaller.sum(1) / (strongest**2 + 0.01), 3),
        'larger box around it': _best(strengths * is_held * (ious < 0.6)),
        'other box around it': _best(~is_kin * boxes.strengths * is_held),
        'by owl': (is_kin & boxes.by_owl).any(1),
        'support by owl': _best(fits * strengths * boxes.by_owl),
    }


def _click_cues(candidates: Candidates, shared: np.ndarray) -> Cues:
    """Clicks anywhere on a whole object tend to give it back."""
    areas, count, clicks = shared.diagonal(), len(shared), len(candidates.points)
    first_click = count - 3 * clicks
    ious = (shared / (areas[:, None] + areas - shared))[:, first_click:].reshape(count, clicks, 3)
    hit = candidates.logits[:, candidates.points[:, 1], candidates.points[:, 0]] > 0
    other_hits = hit & ((np.arange(count)[:, None] - first_click) // 3 != np.arange(clicks))
    echoes = ious.max(2) * other_hits
    return {
        'clicks on it': np.log1p(other_hits.sum(1)),
        'mean agreement': echoes.sum(1) / (other_hits.sum(1) + 0.5),
        'best agreement': _best(echoes),
    }


def _look_cues(labels: np.ndarray, leads: Leads) -> Cues:
    scaled = np.tanh([leads.get(label, np.zeros(4)) * _LEAD_SCALES for label in labels.tolist()])
    return {'had a look': np.isin(labels, [*leads]), **dict(zip(_LEADS, scaled.T, strict=True))}


def _best_box_cues(candidates: Candidates, shared: np.ndarray, cues: Cues) -> Cues:
    """How a mask lies to those of its class's strongest boxes, and to the others of its own box."""
    areas, is_kin = shared.diagonal(), candidates.labels[:, None] == candidates.labels
    best = is_kin * (cues['strength of its box'] / (cues['strongest of its class'] + 1e-3)) ** 4
    largest = _best((candidates.boxes[:, None] == candidates.boxes) * areas)
    return {
        'twin of a best box': _best(best * shared / (areas[:, None] + areas - shared)),
        'share in a best box': _best(best * shared / areas[:, None]),
        'share of a best box': _best(best * shared / areas),
        'size among those of its box': (candidates.boxes >= 0) * areas / largest,
    }


def _appearance_cues(
    candidates: Candidates, shared: np.ndarray, cues: Cues, features: SamFeatures
) -> Cues:
    """By SAM's features, a second screw looks like the best one, and a backdrop like the border."""
    cells = features.coarse[0].cpu().numpy()
    cells = _unit(cells - cells.mean((1, 2), keepdims=True))
    size, masks = cells.shape[:0:-1], (candidates.logits > 0).astype(np.float32)
    shares = np.array([cv2.resize(mask, size, interpolation=cv2.INTER_AREA) for mask in masks])
    weights = _flat(shares) ** 2
    means = _flat(cells) @ weights.T / (weights.sum(1) + 1e-6)
    own, areas, rows = _unit(means), shared.diagonal(), np.arange(len(shared))
    strengths = (candidates.labels[:, None] == candidates.labels) * cues['strength of its box']
    best = strengths.argmax(1)
    smaller, larger = np.sort([areas, areas[best]], axis=0)
    apart = strengths.any(1) * (1 - shared[rows, best] / smaller)
    likeness, sizes = (own * own[:, best]).sum(0), np.sqrt(smaller / larger)
    return {
        'evenness': np.linalg.norm(means, axis=0),
        'like the border': _unit(border_cells(cells).mean(1)) @ own,
        'apart from the best': apart,
        'like the best': apart * likeness,
        'as large as the best': apart * sizes,
        'like the best and as large': apart * likeness.clip(0) * sizes,
    }


def _rival_cues(candidates: Candidates, shared: np.ndarray, cues: Cues) -> Cues:
    """How good the other candidates are that hold a mask, lie in it, or repeat it."""
    areas = shared.diagonal()
    ious = shared / (areas[:, None] + areas - shared) - np.eye(len(areas))
    is_within = (shared > 0.7 * areas[:, None]) & (areas > 1.4 * areas[:, None])
    is_kin, sizes = candidates.labels[:, None] == candidates.labels, areas / areas[:, None]
    worth = is_kin * cues['stability'] * cues['quality'] * cues['share with its class']
    detected = is_kin * cues['strength of its box']
    is_stronger = detected > cues['strength of its box'][:, None]
    return {
        'best parent': _best(is_within * worth),
        'best detected parent': _best(is_within * detected),
        'best child': _best(is_within.T * worth * np.minimum(2 * sizes, 1)),
        'best detected child': _best(is_within.T * detected * np.minimum(3 * sizes, 1)),
        'best twin': _best(ious * worth),
        'best detected twin': _best(ious * detected),
        'share in a stronger one': _best(is_stronger * shared / areas[:, None]),
        'like a region': _best(ious * is_kin * (candidates.origins == Origin.REGION)),
        'like a boxed region': _best(ious * worth * (candidates.origins == Origin.REGION_BOX)),
    }


def _best(values: np.ndarray) -> np.ndarray:
    return values.max(1, initial=0)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=0) + 1e-6)


def _flat(masks: np.ndarray) -> np.ndarray:
    return masks.reshape(len(masks), -1).astype(np.float32)


def _count(masks: np.ndarray) -> np.ndarray:
    return np.array([np.count_nonzero(mask) for mask in masks])
