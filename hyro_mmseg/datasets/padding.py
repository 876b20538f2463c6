"""Making MMSeg's transforms pad label maps with our ignore id."""

from collections.abc import Iterator, Sequence
from typing import Any

from hyro_mmseg.vocabulary import IGNORE_INDEX

MMSEG_IGNORE_INDEX = 255
_PADDING_SETTINGS = ('seg_pad_val', 'seg_fill_in', 'ignore_index')


def steps_of(pipeline: Any) -> Iterator[Any]:
    """Every step of a built pipeline, also those inside steps such as ``RandomChoice``."""
    if isinstance(pipeline, Sequence):
        for step in pipeline:
            yield from steps_of(step)
    elif pipeline is not None:
        yield pipeline
        for name in ('transforms', 'subroutines'):
            yield from steps_of(getattr(pipeline, name, None))


def ignore_padding(pipeline: Any) -> None:
    """Replace 255, which is a class in a large vocabulary, wherever a step pads labels with it."""
    for step in steps_of(pipeline):
        for name in _PADDING_SETTINGS:
            if getattr(step, name, None) == MMSEG_IGNORE_INDEX:
                setattr(step, name, IGNORE_INDEX)
        padding = getattr(step, 'pad_val', None)  # that of Pad
        if isinstance(padding, dict) and padding.get('seg', 255) == MMSEG_IGNORE_INDEX:
            step.pad_val = {**padding, 'seg': IGNORE_INDEX}
