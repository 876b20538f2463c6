"""What writers listed before there were objects. They now use ``formats._regions``."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hyro_mmseg._prediction import Prediction


class Region(NamedTuple):
    """All the pixels of one class in a photo, and their mean confidence."""

    id: int
    name: str
    mask: np.ndarray
    score: float


def regions_of(prediction: Prediction) -> Iterator[Region]:
    """The classes that a photo shows, apart from the background."""
    for index, score in prediction.class_confidences.items():
        if index != prediction.vocabulary.background:
            yield Region(
                index, prediction.names[index], prediction.labels == index, round(score, 4)
            )
