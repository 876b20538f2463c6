"""Carrying score maps from one frame to the next, along the optical flow."""

from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_FLOW_SIDE = 320
_SMALLEST_SIDE = 32  # OpenCV's flow needs a few patches each way.
_CUT = 0.6  # A frame that correlates less with the one before it, once aligned, starts a new shot.
_FLAT = 8.0  # Grey levels. Differences of this size are noise, in however plain a frame.


class Motion:
    """Follows a video's frames, and says where each pixel was in the frame before."""

    def __init__(self) -> None:
        self._flow: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        self._last: np.ndarray | None = None

    def step(self, pixels: np.ndarray) -> Tensor | None:
        """Take the next RGB frame, and give a grid for :func:`carry`, or ``None`` at a cut."""
        scale = min(1, _FLOW_SIDE / max(pixels.shape[:2]))
        height, width = (max(_SMALLEST_SIDE, round(side * scale)) for side in pixels.shape[:2])
        small = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
        last, self._last = self._last, small
        if last is None or last.shape != small.shape:
            return None
        now, before = (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in (small, last))
        places = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
        places += self._flow.calc(now, before, None)
        aligned = cv2.remap(last, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        if _likeness(small, aligned) < _CUT:
            return None
        return torch.from_numpy(2 * (places + 0.5) / np.array([width, height], np.float32) - 1)


def carry(maps: Tensor, grid: Tensor) -> Tensor:
    """Move the maps ``(n, h, w)`` of the frame before to where things are now."""
    grid = F.interpolate(grid.permute(2, 0, 1)[None].to(maps), maps.shape[1:], mode='bilinear')
    return F.grid_sample(
        maps[None], grid.movedim(1, -1), padding_mode='border', align_corners=False
    )[0]


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    """1 for equal frames, and about 0 or less for unrelated ones."""
    first, second = (frame.reshape(-1, 3).astype(np.float32) for frame in (first, second))
    spread = first.var(0).mean() + second.var(0).mean() + _FLAT**2
    return float(1 - np.square(first - second).mean() / spread)
