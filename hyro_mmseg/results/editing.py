"""Keeping a result whole when its classes are changed, or its label map is painted on."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from hyro_mmseg.results.instance import Instance
from hyro_mmseg.results.prediction import Prediction
from hyro_mmseg.vocabulary import IGNORE_INDEX, Vocabulary


def renumbered(prediction: Prediction, vocabulary: Vocabulary) -> Prediction:
    """Number a result's classes as ``vocabulary`` does. One that it lacks becomes unlabelled."""
    old, new = prediction.vocabulary.names, vocabulary.names
    if new[: len(old)] == old:
        return replace(prediction, vocabulary=vocabulary)
    index = {name: number for number, name in reversed([*enumerate(new)])}
    table = [*(index.get(name, IGNORE_INDEX) for name in old), IGNORE_INDEX]
    objects = prediction.objects and sorted(
        (replace(one, label=index[one.name]) for one in prediction.objects if one.name in index),
        key=lambda one: one.label or 0,
    )
    return replace(
        prediction,
        labels=np.array(table).take(prediction.labels, mode='clip'),
        scores=None,
        vocabulary=vocabulary,
        objects=objects,
        things=tuple(sorted({table[thing] for thing in prediction.things} - {IGNORE_INDEX})),
    )


def with_objects(
    prediction: Prediction,
    earlier: Iterable[Instance],
    things: tuple[int, ...],
    was_thing: np.ndarray,
) -> Prediction:
    """Make objects follow a label map that may have been painted on since they were found.

    An object takes the class that most of it has now. Painted pixels join the nearest object that
    their patch touches, or else become a new one.

    Args:
        was_thing: Bool ``(H, W)``, where the label map had one of the ``things`` back then.
    """
    from scipy import ndimage

    labels, names, objects = prediction.labels, prediction.names, []
    is_thing, owners = np.isin(labels, things), np.zeros(labels.shape, np.int32)
    painted = is_thing & ~was_thing
    for one in earlier:
        if (mask := one.crop & is_thing[one.window]).any():
            label = int(np.bincount(labels[one.window][mask]).argmax())
            objects.append(replace(one, name=names[label], label=label))
            owners[one.window][mask & (labels[one.window] == label)] = len(objects)
            painted[one.window] |= mask & (labels[one.window] != label)

    for label in np.unique(labels[painted]).tolist():
        patches, _ = ndimage.label((labels == label) & (painted | (owners > 0)), np.ones((3, 3)))
        for number, window in enumerate(ndimage.find_objects(patches), 1):
            patch = patches[window] == number
            if (touched := owners[window] * patch).any():
                _, nearest = ndimage.distance_transform_edt(touched == 0, return_indices=True)
                owners[window][patch] = touched[tuple(nearest)][patch]
            else:
                objects.append(Instance.from_mask(patches == number, names[label], label))
                owners[window][patch] = len(objects)

    def reshaped(number: int, rows: slice, columns: slice) -> Instance:
        box = columns.start, rows.start, columns.stop, rows.stop
        return replace(objects[number - 1], box=box, crop=owners[rows, columns] == number)

    found = (reshaped(n, *at) for n, at in enumerate(ndimage.find_objects(owners), 1) if at)
    return replace(prediction, objects=sorted(found, key=lambda one: one.label or 0), things=things)
