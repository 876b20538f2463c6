"""Giving buildings straight walls that meet at right angles."""

from dataclasses import replace

import cv2
import numpy as np

from hyro_mmseg.inference.objects.sam import trimmed
from hyro_mmseg.results.instance import Instance

_SHORTEST_WALL = 0.12  # as a share of the square root of the area
_LEAST_IOU = 0.85  # An outline that would change more has no such walls, as a dome has none.
_LEAST_IF_CUT = 0.95  # One that the photo's border cuts is more often seen from the street.
_SMALLEST, _LARGEST = 64, 2**22  # in the pixels of the box


def squared(one: Instance) -> Instance:
    """Straighten an object's outline, if it nearly is made of walls at right angles."""
    if not _SMALLEST <= one.crop.size <= _LARGEST:
        return one
    margin = 2 + round(_SHORTEST_WALL * np.sqrt(one.area))
    mask = np.pad(one.crop, margin)
    down, across = np.gradient(cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 1.5))
    normals = across + 1j * down
    # Directions that differ by right angles are the same to the fourth power.
    turn = np.exp(-1j * np.angle((np.abs(normals) * np.exp(4j * np.angle(normals))).sum()) / 4)
    rows, columns = np.indices(mask.shape)
    places, normals = (columns + 1j * rows) * turn, normals * turn

    # The lines of the walls cut the picture into blocks, and each block is all in or all out.
    blocks = np.zeros(mask.shape, int)
    for along, facing in ((places.real, normals.real), (places.imag, normals.imag)):
        walls = _walls(along, np.abs(facing), margin)
        blocks = blocks * (len(walls) + 1) + np.digitize(along, walls)
    is_in = 2 * np.bincount(blocks.ravel(), mask.ravel()) > np.bincount(blocks.ravel())
    straight = is_in[blocks]

    is_cut = np.equal(one.box, (0, 0, *one.shape[::-1])).any()
    least = _LEAST_IF_CUT if is_cut else _LEAST_IOU
    if np.count_nonzero(straight & mask) < least * np.count_nonzero(straight | mask):
        return one
    left, top = one.box[0] - margin, one.box[1] - margin
    in_photo = straight[max(0, -top) : one.shape[0] - top, max(0, -left) : one.shape[1] - left]
    box, crop = trimmed((max(0, left), max(0, top)), in_photo)
    return replace(one, box=box, crop=crop)


def _walls(positions: np.ndarray, edges: np.ndarray, shortest: int) -> list[float]:
    """The positions on an axis where most edge lies across it, none near a stronger one."""
    start = positions.min()
    bins = (positions - start).astype(int).ravel()
    lengths, moments = (
        np.convolve(np.bincount(bins, weights.ravel()), np.ones(5), 'same')
        for weights in (edges, edges * positions)
    )
    walls = []
    while lengths[peak := int(lengths.argmax())] >= shortest:
        walls.append(moments[peak] / lengths[peak])
        lengths[max(0, peak - shortest) : peak + shortest + 1] = 0
    return sorted(walls)
