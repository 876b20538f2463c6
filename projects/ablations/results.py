"""What a row leaves in the work folder, and the scores that follow from it."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hyro_mmseg import InputError


def mean_iou(counts: np.ndarray, classes: np.ndarray | bool = True) -> np.ndarray:
    """Percent from counts ``(..., 3, K)``, over those of ``classes`` that are in the ground truth.

    Where there is no such class, it is NaN.
    """
    right, predicted, true = np.moveaxis(counts, -2, 0)
    scored = (true > 0) & classes
    iou = right / np.maximum(predicted + true - right, 1)
    with np.errstate(invalid='ignore'):
        return 100 * (iou * scored).sum(-1) / scored.sum(-1)


@dataclass
class Result:
    """
    Attributes:
        settings: All that must be equal for two rows to be compared.
        size: The number of trained values.
        held_out: The mIoU on held-out train photos at each of ``settings['rates']``.
        seen: For each benchmark, whether training showed each class's name.
        counts: For each benchmark, pixel counts ``(seeds, photos, 3, K)``.
    """

    settings: dict
    size: int
    held_out: list[float]
    seen: dict[str, list[bool]]
    counts: dict[str, list] = field(default_factory=dict)

    @property
    def rate(self) -> float:
        """The learning rate that did best on the held-out photos."""
        return self.settings['rates'][int(np.argmax(self.held_out))]

    def write(self, path: Path) -> None:
        draft = path.with_suffix('.draft')
        draft.write_text(json.dumps(vars(self), separators=(',', ':')))
        draft.replace(path)

    @classmethod
    def read(cls, path: Path) -> 'Result':
        try:
            return cls(**json.loads(path.read_text()))
        except (ValueError, TypeError) as error:
            raise InputError(f'{path} is damaged, or is not the result of a row.') from error
