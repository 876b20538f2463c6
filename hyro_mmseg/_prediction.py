"""The result for one photo."""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from hyro_mmseg import atomic
from hyro_mmseg._drawing import OPACITY, count_pixels, draw_overlay
from hyro_mmseg._photos import local_path
from hyro_mmseg.errors import InputError, first_few
from hyro_mmseg.vocabulary import Vocabulary

LABELS_SUFFIX, OVERLAY_SUFFIX = '.labels.png', '.overlay.png'
_NOTEBOOK_SIZE = (1200, 900)


@dataclass(frozen=True, eq=False)
class Prediction:
    """A photo with a class for each of its pixels.

    Attributes:
        labels: int64 ``(H, W)``, indices into ``names``.
        scores: float32 ``(K, H, W)`` from 0 to 1, if they were asked for.
        image: The upright photo, RGB uint8 ``(H, W, 3)``.
        path: Its file, if it came from one.
        confidence: float32 ``(H, W)``, the highest score of each pixel.
    """

    labels: np.ndarray = field(repr=False)
    scores: np.ndarray | None = field(repr=False)
    image: np.ndarray = field(repr=False)
    vocabulary: Vocabulary
    path: Path | None = None
    confidence: np.ndarray | None = field(default=None, repr=False)

    @property
    def names(self) -> list[str]:
        return list(self.vocabulary.names)

    @property
    def areas(self) -> dict[str, float]:
        """Each class's share of the photo, from 0 to 1."""
        areas = dict.fromkeys(self.names, 0.0)
        for name, count in zip(self.names, count_pixels(self.labels, len(self.names)), strict=True):
            areas[name] += float(count / self.labels.size)  # A benchmark may repeat a name.
        return areas

    @cached_property
    def class_confidences(self) -> dict[int, float]:
        """The mean confidence of each class that occurs, by its index."""
        counts = count_pixels(self.labels, len(self.names))
        sums = count_pixels(self.labels, len(self.names), self.confidence)
        return {index: float(sums[index] / counts[index]) for index in counts.nonzero()[0].tolist()}

    @property
    def mean_confidence(self) -> float:
        return 1.0 if self.confidence is None else float(self.confidence.mean(dtype=np.float64))

    def mask(self, name: str) -> np.ndarray:
        """Where the class of that name is, as bool ``(H, W)``."""
        if name not in self.names:
            known = first_few(map(repr, self.names), 10)
            raise InputError(f'{name!r} was not among the classes, which are {known}.')
        return np.array([own == name for own in self.names])[self.labels]

    def cutout(self, name: str) -> Image.Image:
        """Cut out the class of that name as RGBA. All other pixels are transparent and black."""
        mask = self.mask(name)[..., None]
        return Image.fromarray(np.dstack([self.image * mask, mask * np.uint8(255)]))

    def overlay(self, opacity: float = OPACITY) -> Image.Image:
        """The photo tinted by class, with a legend. A background class stays as it is."""
        return draw_overlay(self.image, self.labels, self.vocabulary, opacity)

    def save(
        self, stem: str | os.PathLike, opacity: float = OPACITY, notes: dict[str, str] | None = None
    ) -> tuple[Path, Path]:
        """Write ``STEM.labels.png`` and ``STEM.overlay.png``, and return their paths.

        ``notes`` go into the label map as PNG text.
        """
        labels, overlay = (local_path(f'{stem}{end}') for end in (LABELS_SUFFIX, OVERLAY_SUFFIX))
        with atomic.writing(labels) as draft:
            save_labels(self.labels, len(self.vocabulary), draft, notes)
        with atomic.writing(overlay) as draft:
            self.overlay(opacity).save(draft, compress_level=1)
        return labels, overlay

    def _repr_png_(self) -> bytes:
        """What a notebook shows."""
        overlay = self.overlay()
        overlay.thumbnail(_NOTEBOOK_SIZE)
        overlay.save(buffer := io.BytesIO(), 'PNG')
        return buffer.getvalue()


def save_labels(
    labels: np.ndarray, num_classes: int, path: Path, notes: Mapping[str, str] | None = None
) -> None:
    """Write class indices as a grey PNG: of 8 bits if they stay below 255, else of 16."""
    info = PngImagePlugin.PngInfo()
    for key, text in (notes or {}).items():
        info.add_text(key, text)
    ids = labels.astype(np.uint8 if num_classes <= 255 else np.uint16)
    Image.fromarray(ids).save(path, pnginfo=info)
