"""Choosing the windows of a photo that SAM looks at."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from hyro_mmseg._instance import Instance

NO_THING = -1

# SAM attends within squares of 224 pixels, and pads any other size up to a multiple of that.
_SHORT_SIDE, _LONG_SIDE = 448, 672
_STRIDE = 4  # of SAM's masks
_MARGIN = 0.08  # around the parts in a window, as a share of their longer side
_MOST_SPILT = 0.12  # of the mask of a part
_NARROWEST = 0.4  # A window is never a smaller share of a side of the photo or tile.


class View(NamedTuple):
    """A window of the photo, with its labels on the grid of SAM's masks.

    Attributes:
        labels: ``(h, w)``, the class of each cell that is to be split, or else ``NO_THING``.
        parts: bool ``(p, h, w)``, the connected parts of those classes.
        confidence: ``(h, w)``, of those labels.
        cell: A cell's height and width, as shares of the side of a square as large as the photo
            or tile.
        part_classes: The classes that are parts of things, such as coats and wheels.
    """

    window: tuple[slice, slice]
    labels: np.ndarray
    parts: np.ndarray
    confidence: np.ndarray
    cell: tuple[float, float]
    part_classes: tuple[int, ...] = ()

    @property
    def classes(self) -> np.ndarray:
        return np.unique(self.labels[self.labels != NO_THING])

    @property
    def cell_area(self) -> float:
        """As a share of the photo or tile."""
        return self.cell[0] * self.cell[1]

    @property
    def input_size(self) -> tuple[int, int]:
        """The size at which SAM encodes the window."""
        return _STRIDE * self.labels.shape[0], _STRIDE * self.labels.shape[1]

    def spills(self, masks: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Whether each mask is of a part, and spreads past it. SAM would give a coat its wearer."""
        outside = (masks & (self.labels != labels[:, None, None])).sum((1, 2))
        return np.isin(labels, self.part_classes) & (outside > _MOST_SPILT * masks.sum((1, 2)))


def connected_parts(
    labels: np.ndarray, names: dict[int, str], smallest: float
) -> Iterator[Instance]:
    """Yield each connected part of the named classes that has at least ``smallest`` pixels."""
    shape = labels.shape[0], labels.shape[1]
    for label, name in names.items():
        if not (mask := labels == label).any():
            continue
        _, ids, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
        for index in 1 + np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] >= smallest):
            left, top, width, height, _ = stats[index].tolist()
            crop = ids[top : top + height, left : left + width] == index
            yield Instance(name, label, 1.0, (left, top, left + width, top + height), crop, shape)


def views_of(
    parts: Sequence[Instance], confidence: np.ndarray, tile: tuple[int, int]
) -> Iterator[View]:
    """Share the parts out among views, each of which is about a ``tile`` large at most.

    No part is cut: one that is larger than a tile gets a larger view.
    """
    left_over = sorted(parts, key=lambda part: -part.area)
    while left_over:
        group, box = [], np.array(left_over[0].box)
        largest = np.maximum(tile[::-1], box[2:] - box[:2])
        for part in left_over:
            joined = np.r_[np.minimum(box, part.box)[:2], np.maximum(box, part.box)[2:]]
            if (joined[2:] - joined[:2] <= largest).all():
                group.append(part)
                box = joined
        left_over = [part for part in left_over if part not in group]
        yield _view(group, _window_around(box, confidence.shape, tile), confidence, tile)


def to_grid(values: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    """Resize ``(H, W)`` by taking the pixel in the middle of each cell."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for old, new in zip(values.shape, grid, strict=True)
    )
    return values[np.ix_(rows, columns)]


def _window_around(
    box: np.ndarray, shape: tuple[int, ...], tile: tuple[int, int]
) -> tuple[slice, slice]:
    """The rows and columns of a box with a margin. A closer view gives SAM more detail."""
    photo, size = np.array(shape[::-1]), box[2:] - box[:2]
    size = np.maximum(size + 2 * _MARGIN * size.max(), _NARROWEST * np.array(tile[::-1]))
    size = np.minimum(np.ceil(np.maximum(size, size.max() / 2)), photo).astype(int)
    left, top = np.clip((box[:2] + box[2:] - size) // 2, 0, photo - size).tolist()
    return slice(top, top + int(size[1])), slice(left, left + int(size[0]))


def _view(
    parts: list[Instance],
    window: tuple[slice, slice],
    confidence: np.ndarray,
    tile: tuple[int, int],
) -> View:
    height, width = confidence[window].shape
    ids = np.zeros((height, width), np.uint16)
    for number, part in enumerate(parts, 1):
        left, top = part.box[0] - window[1].start, part.box[1] - window[0].start
        ids[top:, left:][: part.crop.shape[0], : part.crop.shape[1]][part.crop] = number
    size = (_LONG_SIDE, _SHORT_SIDE) if height > width else (_SHORT_SIDE, _LONG_SIDE)
    grid, side = (size[0] // _STRIDE, size[1] // _STRIDE), np.sqrt(tile[0] * tile[1])
    ids = to_grid(ids, grid)
    return View(
        window,
        np.array([NO_THING, *(part.label for part in parts)])[ids],
        ids == np.unique(ids[ids > 0])[:, None, None],
        to_grid(confidence[window], grid),
        (height / grid[0] / side, width / grid[1] / side),
    )
