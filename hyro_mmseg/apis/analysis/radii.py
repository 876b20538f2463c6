"""The radii of a group of vectors on their way through a transform."""

from collections import defaultdict

import torch
from torch import Tensor

from hyro_mmseg.apis.analysis.switches import rotations_off
from hyro_mmseg.geometry import HyRoTransform, max_length
from hyro_mmseg.models.necks.measures import at_cap, radius_of

BEFORE, AFTER_SCALING, AFTER_ROTATION = 'before', 'after scaling', 'after rotation'


class Radii:
    """
    Attributes:
        count, capped: How many vectors there were, and how many of them reached the cap.
        cap: The hyperbolic radius of the cap.
    """

    def __init__(self) -> None:
        self._steps: dict[str, list[Tensor]] = defaultdict(list)
        self.count, self.capped, self.cap = 0, 0, 0.0

    @property
    def steps(self) -> dict[str, Tensor]:
        """Each vector's hyperbolic radius before the transform, and after each step that it has."""
        return {step: torch.cat(parts) for step, parts in self._steps.items()}

    def add(self, transform: HyRoTransform, before: Tensor, after: Tensor) -> None:
        steps = {BEFORE: before}
        if transform.scale:
            with rotations_off(transform):
                steps[AFTER_SCALING] = transform(before)
        if transform.theta:
            steps[AFTER_ROTATION] = after
        for step, vectors in steps.items():
            self._steps[step].append(radius_of(vectors, transform.curvature).flatten())
        capped = at_cap(transform, before, after)
        self.count += capped.numel()
        self.capped += int(capped.sum())
        longest = torch.tensor([max_length(transform.curvature)])
        self.cap = float(radius_of(longest, transform.curvature))

    def summary(self) -> dict:
        means = {step: float(radii.mean()) for step, radii in self.steps.items()}
        return {'vectors': self.count, 'at_cap': self.capped / self.count, 'mean_radius': means}
