"""The windows through which SAM sees a photo, with the labels and boxes that lie in each."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from hyro_mmseg.inference.objects.boxes import Boxes
from hyro_mmseg.inference.objects.windows import (
    Window,
    group_boxes,
    window_around,
    within,
)
from hyro_mmseg.inference.words.concepts import concept_tree, part_classes
from hyro_mmseg.results.instance import Instance
from hyro_mmseg.results.prediction import Prediction
from hyro_mmseg.vocabulary import Vocabulary

NO_THING = -1

# SAM attends within squares of 224 pixels, and pads any other size up to a multiple of that.
_SHORT_SIDE, _LONG_SIDE = 448, 672
STRIDE = 4  # of SAM's masks
_MOST_SPILT = 0.12  # of the mask of a part


class View(NamedTuple):
    """A window of the photo, with its labels on the grid of SAM's masks.

    Attributes:
        labels: ``(h, w)``, the class of each cell that is to be split, or else ``NO_THING``.
        confidence: ``(h, w)``, of the label map.
        regions: bool ``(r, h, w)``, the label map's connected regions that this view examines.
        boxes: The detectors' boxes that it examines, with corners from 0 to 1.
        cell: A cell's height and width, as shares of the side of a square as large as the photo
            or tile.
        parts: The classes that are parts of other things or are worn, such as wheels and coats.
        body_parts: Those that people ask for in order to hide them, such as faces.
        faces: Those of them that are heads or faces.
        footwear: The classes of shoes, boots and the like.
        thin: The regions that are too thin to show on the grid.
    """

    window: Window
    labels: np.ndarray
    confidence: np.ndarray
    regions: np.ndarray
    boxes: Boxes
    cell: tuple[float, float]
    parts: tuple[int, ...]
    body_parts: tuple[int, ...]
    faces: tuple[int, ...]
    footwear: tuple[int, ...]
    thin: list[Instance]

    @property
    def cell_area(self) -> float:
        """As a share of the photo or tile."""
        return self.cell[0] * self.cell[1]

    def spills(self, masks: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Whether each mask is of a part, and spreads past it. SAM would give a coat its wearer."""
        outside = (masks & (self.labels != labels[:, None, None])).sum((1, 2))
        return np.isin(labels, self.parts) & (outside > _MOST_SPILT * masks.sum((1, 2)))


def is_a(vocabulary: Vocabulary, index: int, concept: str | None) -> bool:
    """Whether a class names that concept, or a kind of it."""
    own = concept_tree().find_noun(vocabulary.prompts_of(index)[0])
    return own is not None and concept in concept_tree().lineage(own)


def connected_regions(
    labels: np.ndarray, names: dict[int, str], smallest: float
) -> Iterator[Instance]:
    """Yield each connected region of the named classes that has at least ``smallest`` pixels."""
    shape = labels.shape[0], labels.shape[1]
    for label, name in names.items():
        if not (mask := labels == label).any():
            continue
        _, ids, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
        for index in 1 + np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] >= smallest):
            left, top, width, height, _ = stats[index].tolist()
            crop = ids[top : top + height, left : left + width] == index
            yield Instance(name, label, 1.0, (left, top, left + width, top + height), crop, shape)


def share_out(
    result: Prediction, regions: Sequence[Instance], boxes: Boxes, tile: tuple[int, int]
) -> Iterator[View]:
    """Share the regions and boxes out among views, each of which is about a ``tile`` large."""
    corners = np.concatenate([np.reshape([one.box for one in regions], (-1, 4)), boxes.corners])
    for rows in group_boxes(corners, tile):
        window = window_around(corners[rows], result.labels.shape, tile)
        own = [regions[row] for row in rows[rows < len(regions)]]
        yield _view(
            result, window, own, boxes.take(rows[rows >= len(regions)] - len(regions)), tile
        )


def input_size(window: Window) -> tuple[int, int]:
    """The height and width at which SAM encodes a window."""
    height, width = (side.stop - side.start for side in window)
    return (_LONG_SIDE, _SHORT_SIDE) if height > width else (_SHORT_SIDE, _LONG_SIDE)


def to_grid(values: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    """Resize ``(H, W)`` by taking the pixel in the middle of each cell."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for old, new in zip(values.shape, grid, strict=True)
    )
    return values[np.ix_(rows, columns)]


def _view(
    result: Prediction, window: Window, regions: list[Instance], boxes: Boxes, tile: tuple[int, int]
) -> View:
    height, width = result.labels[window].shape
    ids = np.zeros((height, width), np.uint16)
    for number, region in enumerate(regions, 1):
        left, top = region.box[0] - window[1].start, region.box[1] - window[0].start
        ids[top:, left:][: region.crop.shape[0], : region.crop.shape[1]][region.crop] = number
    grid, side = tuple(n // STRIDE for n in input_size(window)), np.sqrt(tile[0] * tile[1])
    ids, labels, confidence = (
        to_grid(ids, grid),
        to_grid(result.labels[window], grid),
        np.ones(grid),
    )
    if result.confidence is not None:
        confidence = to_grid(result.confidence[window], grid)

    def kinds_of(concept: str) -> tuple[int, ...]:
        return tuple(index for index in result.things if is_a(result.vocabulary, index, concept))

    return View(
        window,
        np.where(np.isin(labels, result.things), labels, NO_THING),
        confidence.astype(np.float32),
        ids == np.unique(ids[ids > 0])[:, None, None],
        boxes._replace(corners=within(window, boxes.corners)),
        (height / grid[0] / side, width / grid[1] / side),
        part_classes(result.vocabulary),
        kinds_of('body part'),
        kinds_of('head') + kinds_of('face'),
        kinds_of('footwear'),
        [region for number, region in enumerate(regions, 1) if number not in ids],
    )
