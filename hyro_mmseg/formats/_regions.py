"""What an export lists for a photo: its objects, and each other class as one mask."""

from collections import Counter
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import cv2
import numpy as np
from scipy import ndimage

from hyro_mmseg._instance import Instance
from hyro_mmseg._prediction import Prediction

# A speck is a connected part that is below both of these. The second spares classes whose parts
# are all small, such as cars in an aerial photo.
_SPECK_OF_PHOTO, _SPECK_OF_LARGEST_PART = 0.001, 0.05


@dataclass(frozen=True, eq=False)
class Region(Instance):
    """One object, or all the pixels of a class that was not split into objects.

    Attributes:
        number: An object's number in the overlay: its track id, or else its place in its class.
            A whole class has none.
    """

    label: int
    number: int | None = None


class CorrectedPrediction(Prediction):
    """A result whose label map a user has corrected. Its small parts are meant, so they stay."""


_found: WeakKeyDictionary[Prediction, list[Region]] = WeakKeyDictionary()  # for all the formats


def regions_of(prediction: Prediction) -> list[Region]:
    """A photo's regions in the order of their classes, without the background."""
    background = prediction.vocabulary.background
    return [region for region in all_regions_of(prediction) if region.label != background]


def all_regions_of(prediction: Prediction) -> list[Region]:
    """The regions with the background. None of them is empty, and they do not overlap."""
    if prediction not in _found:
        regions = [*objects_of(prediction), *_whole_classes(prediction)]
        _found[prediction] = sorted(regions, key=lambda region: region.label)
    return _found[prediction]


def without_specks(labels: np.ndarray) -> np.ndarray:
    """Give each pixel of a speck the class of the nearest pixel that is in no speck."""
    specks = np.zeros(labels.shape, bool)
    for index, window in enumerate(ndimage.find_objects(labels + 1)):
        if window:
            mask = (labels[window] == index).view(np.uint8)
            _, parts, statistics, _ = cv2.connectedComponentsWithStats(mask)
            areas = statistics[1:, cv2.CC_STAT_AREA]
            limit = min(_SPECK_OF_PHOTO * labels.size, _SPECK_OF_LARGEST_PART * areas.max())
            specks[window] |= np.r_[False, areas < limit][parts]
    if not specks.any():
        return labels.copy()
    # OpenCV numbers the pixels outside the specks from 1, row by row.
    _, nearest = cv2.distanceTransformWithLabels(
        specks.view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return labels[~specks][nearest.astype(np.int32, copy=False) - 1]


def objects_of(prediction: Prediction) -> list[Region]:
    """The regions that are objects."""
    regions, seen = [], Counter[int | None]()
    for one in prediction.objects or ():
        seen[one.label] += 1
        number = seen[one.label] if one.track_id is None else one.track_id
        regions.append(
            Region(**vars(replace(one, score=round(float(one.score), 4))), number=number)
        )
    return regions


def _whole_classes(prediction: Prediction) -> list[Region]:
    labels: np.ndarray = prediction.labels.astype(np.int16)
    if not isinstance(prediction, CorrectedPrediction):
        labels = without_specks(labels)
    for one in prediction.objects or ():  # A small object is no speck.
        labels[one.window][one.crop] = one.label
    regions = []
    for index, score in prediction.class_confidences.items():
        if index not in prediction.things and (mask := labels == index).any():
            whole = Instance.from_mask(mask, prediction.names[index], index, round(score, 4))
            regions.append(Region(**vars(whole)))
    return regions
