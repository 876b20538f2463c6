"""Finding what a class's examples show, by a ridge regression from their patches to their masks.

``python -m projects.examples`` scores it. Its settings were chosen on train photos.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hyro_mmseg.inference.examples.names import Namer
from hyro_mmseg.inference.examples.patches import Describer, Patches, marks_on
from hyro_mmseg.io.samples import Sample
from hyro_mmseg.models.decode_heads.base import Features

_RIDGE = 3.5  # times the root of the number of photos
_LOOK_ALIKE, _RAMP = 0.6, 0.2  # An unmarked patch counts less as its likeness nears the first.
_TWIN, _TWIN_EDGE = 0.9, 0.3  # the likeness of a second thing's best patch, and of its others
_NEGATIVE_WEIGHT = 2.0  # of a negative example's patch, beside a positive one's
_RIVAL_PATCHES = 32  # from each example of another class
_SMOOTHING = 15.0  # A score is averaged over the patches that look alike, by this softmax.
_CUT, _HIGHEST_PEAK = 0.58, 1.0  # A class has what scores above this share of its best patch.
_LEAST_FIT, _LEAST_FOR_A_VETO = 0.25, 0.58  # the mean score of a region that counts
_USUAL_OVERLAP = 0.5
_FADE = 12.0  # how fast the cut rises once a region fits too badly
_LOGIT_SCALE = 12.0
_MOST_BY_WORDS, _MOST_AGAINST_WORDS = 4.0, 2.5  # in logits


class Match(NamedTuple):
    """A regression that gives its examples' patches a score of about 1, and others about 0.

    Attributes:
        overlap: From 0 for a thing that stands alone to 1 for a part, whose name must agree too.
    """

    weights: Tensor
    examples: Sequence[Sample]
    overlap: float
    least_fit: float = _LEAST_FIT

    def logits(self, joined: Tensor, similar: Tensor, doubt: Callable[[Tensor], Tensor]) -> Tensor:
        """Map ``(views, patches, channels)`` to ``(views, patches)``, above 0 on the class.

        A view shows the class if its best region scores well enough. The ``doubt`` of that
        region's name may take a close look, so it is only asked for where it can decide.
        """
        scores = joined @ self.weights[:, None]
        scores = ((scores + similar @ scores) / 2)[..., 0]
        cut = _CUT * scores.amax(1, keepdim=True).clamp(1e-6, _HIGHEST_PEAK)
        region = scores * (scores > cut)
        mean = region.sum(1, keepdim=True) / (scores > cut).sum(1, keepdim=True).clamp(min=1)
        spare = mean - self.least_fit
        is_open = (spare > 0) & (spare < self.overlap)
        needed = self.overlap * (doubt(region) if is_open.any() else 1)
        cut = cut + _FADE * (needed - spare).relu()
        return (_LOGIT_SCALE * (scores - cut)).clamp(min=-_LOGIT_SCALE)


class Matcher:
    """Scores the classes that have examples, beside those that have words.

    Args:
        samples: By the index of their class.
        seen: The patches of each sample's photo, by its hash.
        background: That class's index. It has all that no class claims, if there are no words.
    """

    def __init__(
        self,
        describe: Describer,
        namer: Namer,
        samples: Mapping[int, Sequence[Sample]],
        seen: Mapping[str, Patches],
        background: int | None,
    ) -> None:
        self.samples, self._seen, self._background = samples, seen, background
        self._describe, self._namer = describe, namer
        self._finds: dict[int, Match] = {}
        self._vetoes: dict[int, Match] = {}
        for index, own in samples.items():
            shown, denied = ([s for s in own if s.is_negative is sign] for sign in (False, True))
            others = (one for other in samples if other != index for one in samples[other])
            if shown:
                rivals = [one for one in others if not one.is_negative]
                self._finds[index] = fit(seen, shown, denied, rivals)
            if denied:
                veto = fit(seen, denied, shown, ())  # It is for what is very like those alone.
                self._vetoes[index] = veto._replace(overlap=0, least_fit=_LEAST_FOR_A_VETO)

    def __call__(
        self, photo: Tensor, features: Features, words: Tensor | None, classes: Sequence[int]
    ) -> tuple[Tensor, list[int]]:
        """Add to the logits ``(views, prompts, h, w)`` of the words, which have those classes.

        A class with examples gets one map, by how far it leads the best word of any other class.
        """
        patches, grid = self._describe(features), features.dense.shape[2:]
        joined, similar = patches.joined(), (_SMOOTHING * patches.look @ patches.look.mT).softmax(2)
        if words is None:
            classes = [] if self._background is None else [self._background]
            words = joined.new_zeros(len(joined), len(classes), *grid)
        words, size, pixels = words.float(), words.shape[2:], photo.permute(1, 2, 0).cpu().numpy()

        def logits_of(match: Match) -> Tensor:
            doubt = partial(self._namer.doubt, pixels, patches, match.examples, self._seen)
            coarse = match.logits(joined, similar, doubt)
            return F.interpolate(coarse.unflatten(1, grid)[:, None], size, mode='bilinear')

        def best_of(rows: list[int]) -> Tensor:
            return words[:, rows].amax(1, keepdim=True) if rows else words.new_zeros(())

        kept = [row for row, index in enumerate(classes) if index not in self.samples]
        maps, to_beat = [words[:, kept]], best_of(kept)
        for index in self.samples:
            lead = logits_of(self._finds[index]) if index in self._finds else None
            if own := [row for row, owner in enumerate(classes) if owner == index]:
                by_words = best_of(own) - to_beat
                if lead is not None:  # A sure word outweighs examples that merely find nothing.
                    by_words = by_words.clamp(-_MOST_BY_WORDS, _MOST_BY_WORDS)
                    by_words = by_words + lead.clamp(min=-_MOST_AGAINST_WORDS)
                lead = by_words
            assert lead is not None
            if index in self._vetoes:
                veto = logits_of(self._vetoes[index])
                lead = torch.where(veto > 0, lead.minimum(-veto), lead)
            maps.append(to_beat + lead)
        return torch.cat(maps, dim=1), [*(classes[row] for row in kept), *self.samples]


def fit(
    seen: Mapping[str, Patches],
    shown: Sequence[Sample],
    denied: Sequence[Sample],
    rivals: Sequence[Sample],
) -> Match:
    """Fit a class to the examples that are ``shown``, against the rest of their photos.

    Args:
        seen: The patches of each photo, by its hash.
        denied, rivals: Its negative examples, and the examples of other classes.
    """
    rows, overlaps = [], []
    for key in dict.fromkeys(one.hashes[0] for one in shown):
        patches = seen[key]
        inside, outside = marks_on(patches, shown, key)
        others = torch.maximum(outside, marks_on(patches, [*denied, *rivals], key)[0])
        joined = patches.joined()[0]
        known, likeness = others.maximum((inside > 0).float()), _likeness(joined, inside)
        around = known.maximum((likeness < _LOOK_ALIKE).float()) * (1 - inside)
        overlaps.append(overlap := _overlap(patches.trained[0], inside, around))
        # One marks a sheep and not the flock, and the other sheep must not count against it.
        # But all the parts of a car are somewhat alike, so around a part more patches count.
        unlike = (_LOOK_ALIKE + overlap**2 - likeness) / _RAMP
        unlike = unlike.clamp(max=1) * ~_twins(likeness, inside, known)
        rows.append((joined, inside, known.maximum(unlike)))
    x, y, trust = map(torch.cat, zip(*rows, strict=True))
    boost = max(1, float((trust * (1 - y)).sum() / y.sum())) ** 0.25  # or a small thing is lost
    rows = [(x, y, trust + (boost - 1) * y)]
    for group, most, weight in (
        (denied, None, _NEGATIVE_WEIGHT * boost),
        (rivals, _RIVAL_PATCHES, 1),
    ):
        for one in group:
            patches = seen[key := one.hashes[0]]
            share = (marks_on(patches, [one], key)[0] - marks_on(patches, shown, key)[0]).relu()
            best = (share > share.max() / 2).nonzero()[:, 0]
            best = best[:: 1 + len(best) // most] if most else best
            own = Patches(*(part[0, best] for part in patches)).joined()
            rows.append((own, 0 * share[best], weight * share[best]))
    x, y, trust = map(torch.cat, zip(*rows, strict=True))
    ridge = _RIDGE * len(overlaps) ** 0.5
    gram = (x * trust[:, None]).T @ x + ridge * torch.eye(x.shape[1]).to(x)
    target = (x.T @ (trust * y))[:, None].cpu()  # Not every accelerator has this solver.
    weights = torch.cholesky_solve(target, torch.linalg.cholesky(gram.cpu()))[:, 0].to(x)
    weights /= ((x @ weights) @ y / y.sum()).clamp(min=1e-6)
    return Match(weights, shown, sum(overlaps) / len(overlaps))


def _likeness(joined: Tensor, inside: Tensor) -> Tensor:
    """How like the marked thing each patch is: 1 for its own, and 0 for one that is unrelated."""
    likeness = joined @ (inside @ joined)
    own, usual = likeness @ inside / inside.sum(), likeness.quantile(0.25)
    return (likeness - usual) / (own - usual).clamp(min=1e-6)


def _twins(likeness: Tensor, inside: Tensor, known: Tensor) -> Tensor:
    """Whether each patch lies in a further thing that is just like the marked one, as coins are."""
    from scipy import ndimage

    side = math.isqrt(len(inside))
    alike, own, is_known = (x.view(side, side).cpu().numpy() for x in (likeness, inside, known))
    free = ~ndimage.binary_dilation(own > 0, np.ones((3, 3))) & (is_known < 0.5)
    twins = ndimage.binary_propagation(free & (alike > _TWIN), mask=free & (alike > _TWIN_EDGE))
    return torch.from_numpy(twins).flatten().to(inside.device)


def _overlap(trained: Tensor, inside: Tensor, around: Tensor) -> float:
    """How far the trained words see a thing and its surroundings as one, as with a wheel and a car.

    Any other car then has something that is fairly like it, so a match must be closer to count.
    """
    if not trained.shape[1]:
        return _USUAL_OVERLAP
    return float(F.cosine_similarity(inside @ trained, around @ trained, dim=0))
