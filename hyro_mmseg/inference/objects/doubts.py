"""Settling what the label map and the detector leave in doubt, by looking with SigLIP.

This is for OWL-ViT's words, for which it offers a box on almost any photo. Body parts are left
alone, since one is better kept than missed.
"""

from itertools import compress

import numpy as np
import torch

from hyro_mmseg.inference.objects.candidates import Candidates
from hyro_mmseg.inference.objects.cues import Leads
from hyro_mmseg.inference.objects.looks import Looks
from hyro_mmseg.inference.objects.ranking import LOWEST_SCORE, SURE, Ranked
from hyro_mmseg.inference.objects.sam import enlarge, trimmed, without_specks
from hyro_mmseg.inference.objects.views import View
from hyro_mmseg.results.instance import Instance
from hyro_mmseg.results.prediction import Prediction

_MOST_LOOKS = 6  # at the doubtful objects of a view
_FEWEST_RIVALS = 20  # words of the background. To beat fewer says little.
_LOOK_WEIGHT = 40.0  # on the look's cosines, to make a logit of them


def class_leads(
    result: Prediction, view: View, candidates: Candidates, looks: Looks | None
) -> Leads:
    """Look at the whole view, and closely at the mask of each class's best box.

    The label map gives a rare thing to a common word of the background, as a ladle to ``spoon``,
    and it gives a word whose thing is absent to the nearest thing. A look tells these apart.
    """
    vocabulary, background = result.vocabulary, result.vocabulary.background
    if not looks or background is None or len(vocabulary.words_of(background)) < _FEWEST_RIVALS:
        return {}
    pixels, close = result.image[view.window], {}
    for number in view.boxes.best_by_owl():
        if (label := int(view.boxes.labels[number])) in view.body_parts:
            continue
        logits = without_specks(candidates.logits[np.argmax(candidates.boxes == number)])
        box, crop = trimmed(*enlarge(logits, pixels.shape[:2]))
        if crop.any():
            close[label] = looks.embed(pixels, Instance('', label, 0, box, crop, pixels.shape[:2]))
    if not close:
        return {}
    whole = looks.embed(pixels, Instance.from_mask(np.ones(pixels.shape[:2], bool), '', None))
    seen = torch.stack([one for own in close.values() for one in (whole, own)])
    leads = looks.leads(vocabulary, seen, np.repeat([*close], 2).tolist())
    return dict(zip(close, leads.reshape(-1, 4), strict=True))


def confirmed(
    drawn: dict[int, Instance], result: Prediction, view: View, ranked: Ranked, looks: Looks
) -> list[Instance]:
    """Drop each doubtful object that is something else from close up, as a sleeve is no bag.

    Many like objects speak for each other, and so do the members of a group, as houses do.
    ``drawn`` has the object of each chosen candidate.
    """
    labels = np.setdiff1d(view.boxes.labels[view.boxes.by_owl], view.body_parts)
    doubtful = [
        row
        for row, one in drawn.items()
        if one.label in labels and one.score < SURE and row not in ranked.grouped
    ]
    if not 0 < len(doubtful) <= _MOST_LOOKS:
        return list(drawn.values())
    seen = torch.stack([looks.embed(result.image, drawn[row]) for row in doubtful])
    leads = looks.leads(result.vocabulary, seen, [drawn[row].label or 0 for row in doubtful])
    scores = ranked.scores[doubtful]
    odds = scores / (1 - scores) * np.exp(_LOOK_WEIGHT * leads[:, 1])
    wrong = set(compress(doubtful, odds / (1 + odds) < LOWEST_SCORE))
    return [one for row, one in drawn.items() if row not in wrong]
