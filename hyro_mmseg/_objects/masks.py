"""From the logits of a mask on SAM's coarse grid to pixels, and back."""

import cv2
import numpy as np

from hyro_mmseg._instance import Box, box_of

CERTAIN = 8.0
"""The logit that stands for a mask that is known. SAM's own are about as large."""

_SPECK, _HOLE = 0.02, 0.003  # as shares of the mask's area


def logits_of(mask: np.ndarray) -> np.ndarray:
    """Convert a mask, of bools or of shares from 0 to 1, to logits."""
    return CERTAIN * (2 * mask.astype(np.float32) - 1)


def without_specks(logits: np.ndarray, keep: np.ndarray | None = None) -> np.ndarray:
    """Remove a mask's specks and fill its pinholes.

    Args:
        keep: Cells as ``(n, 2)`` of x and y. A speck or a hole that has one of them stays.
    """
    area, cleaned = np.count_nonzero(logits > 0), logits.copy()
    for region, share, value in ((logits > 0, _SPECK, -CERTAIN), (logits <= 0, _HOLE, CERTAIN)):
        _, ids, stats, _ = cv2.connectedComponentsWithStats(region.view(np.uint8))
        small = stats[:, cv2.CC_STAT_AREA] < share * area
        if keep is not None:
            small[ids[keep[:, 1], keep[:, 0]]] = False
        cleaned[small[ids.astype(int)] & region] = value
    return cleaned


def enlarge(logits: np.ndarray, shape: tuple[int, ...]) -> tuple[Box, np.ndarray]:
    """Resize a mask to a picture of ``shape``, and return a box around it with the mask inside.

    Only the box is computed, so a small object on a large photo costs little.
    """
    scale = np.array(shape[::-1]) / logits.shape[::-1]
    cells = np.reshape(box_of(logits > 0), (2, 2)) + np.array([[-1], [1]])
    corner, end = np.clip(np.ceil(cells * scale) - [[1], [0]], 0, shape[::-1]).astype(int)
    to_cells = np.c_[np.diag(1 / scale), (corner + 0.5) / scale - 0.5]
    flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (end - corner).tolist()
    large = cv2.warpAffine(logits, to_cells, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return (int(corner[0]), int(corner[1]), int(end[0]), int(end[1])), large > 0


def trimmed(corner: tuple[int, ...], crop: np.ndarray) -> tuple[Box, np.ndarray]:
    """Trim the empty margins of a mask whose top left is at ``corner``, and return its box too."""
    if not crop.any():
        return (0, 0, 0, 0), crop[:0, :0].copy()
    left, top, right, bottom = box_of(crop)
    tight = corner[0] + left, corner[1] + top, corner[0] + right, corner[1] + bottom
    return tight, crop[top:bottom, left:right].copy()


def spread_points(mask: np.ndarray, count: int) -> np.ndarray:
    """Choose cells ``(count, 2)``, as x and y, that are far from the edge and from each other."""
    room = 3 * cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]
    rows, columns = np.ogrid[: mask.shape[0], : mask.shape[1]]
    points = []
    for _ in range(count):
        y, x = np.unravel_index(room.argmax(), room.shape)
        points.append((x, y))
        room = np.minimum(room, np.hypot(rows - y, columns - x))
    return np.array(points)
