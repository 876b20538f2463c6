"""Stopping all processes at the same step."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from mmengine.dist import all_gather_object, all_reduce

from hyro_mmseg.errors import InputError


def in_any_process(condition: bool) -> bool:
    """Every process must ask at the same point."""
    flag = torch.tensor([int(condition)])
    all_reduce(flag, 'max')
    return bool(flag)


@contextmanager
def failing_together() -> Iterator[None]:
    """If the block fails in one process, raise in all, so that none waits for it."""
    try:
        yield
    except Exception as error:
        in_any_process(True)
        all_gather_object(str(error) or type(error).__name__)
        raise
    if in_any_process(False):
        raise InputError(next(filter(None, all_gather_object(''))))


@contextmanager
def deferred_sigterm() -> Iterator[Callable[[], bool]]:
    """Hold SIGTERM back, and exit after the block if it came. Gives a function that says so."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield lambda: False  # Python gives signals to the main thread alone.
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))

    def came() -> bool:
        if in_any_process(bool(received)):
            received.append(signal.SIGTERM)
            return True
        return False

    try:
        yield came
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
    if received:
        raise SystemExit(128 + signal.SIGTERM)
