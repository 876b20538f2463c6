"""Settling what the ranker doubts, by a close look.

This is for OWL-ViT's words, for which it offers a box on almost any photo. Body parts are left
alone, since one is better kept than missed.
"""

from itertools import compress

import numpy as np

from hyro_mmseg.inference.objects.boxes import WORTH_A_LOOK
from hyro_mmseg.inference.objects.candidates import Candidates
from hyro_mmseg.inference.objects.looks import Looks
from hyro_mmseg.inference.objects.ranking import LOWEST_SCORE, Ranked
from hyro_mmseg.inference.objects.sam import enlarge, trimmed, without_specks
from hyro_mmseg.inference.objects.views import View
from hyro_mmseg.results.instance import Instance
from hyro_mmseg.results.prediction import Prediction

_SURE = 0.75  # An object with a lower score is doubtful.
_MOST_LOOKS = 6  # in a view, for each of the two questions
_FEWEST_RIVALS = 20  # words of the background. To beat fewer says little.
_LOOK_WEIGHT = 40.0  # on the look's cosines, to make a logit of them


def recognised(
    result: Prediction, view: View, candidates: Candidates, ranked: Ranked, looks: Looks
) -> np.ndarray:
    """For each class with no sure object, score the mask of its best box by a look alone.

    The label map gives a rare thing to a common word of the background, as a ladle to ``spoon``,
    and the ranker then turns its box down. From close up, the rare word beats all the others.

    Returns:
        A score for each candidate, which is 0 unless it was recognised.
    """
    scores, boxes, (rows, columns) = np.zeros(len(candidates.labels)), view.boxes, view.window
    background = result.vocabulary.background
    if background is None or len(result.vocabulary.words_of(background)) < _FEWEST_RIVALS:
        return scores
    sure = candidates.labels[ranked.chosen[ranked.scores[ranked.chosen] >= _SURE]]
    is_open = np.isin(boxes.labels, np.setdiff1d(_looked_at(view), sure))
    best = np.sort(np.unique(boxes.labels, return_index=True)[1])  # The strongest come first.
    for number in best[(is_open & (boxes.strengths >= WORTH_A_LOOK))[best]][:_MOST_LOOKS]:
        (row,), label = np.flatnonzero(candidates.boxes == number), int(boxes.labels[number])
        logits = without_specks(candidates.logits[row])
        (left, top, _, _), crop = enlarge(logits, result.labels[view.window].shape)
        box, crop = trimmed((columns.start + left, rows.start + top), crop)
        one = Instance(result.names[label], label, 0, box, crop, result.labels.shape)
        lead = looks.leads(result, [one], over_all=True)[0] if crop.any() else 0
        scores[row] = candidates.quality[row] * max(0, 1 - np.exp(-_LOOK_WEIGHT * lead))
    return scores


def confirmed(
    drawn: list[Instance], result: Prediction, view: View, ranked: Ranked, looks: Looks
) -> list[Instance]:
    """Drop each doubtful object that is something else from close up, as a sleeve is no bag.

    Many like objects speak for each other, and so do those that share a region, as houses do.
    """
    labels = np.setdiff1d(_looked_at(view), ranked.grouped)
    doubtful = [one for one in drawn if one.label in labels and one.score < _SURE]
    if not 0 < len(doubtful) <= _MOST_LOOKS:
        return drawn
    odds = np.array([one.score / (1 - one.score) for one in doubtful])
    odds *= np.exp(_LOOK_WEIGHT * looks.leads(result, doubtful))
    wrong = [id(one) for one in compress(doubtful, odds / (1 + odds) < LOWEST_SCORE)]
    return [one for one in drawn if id(one) not in wrong]


def _looked_at(view: View) -> np.ndarray:
    return np.setdiff1d(view.boxes.labels[view.boxes.by_owl], view.body_parts)
