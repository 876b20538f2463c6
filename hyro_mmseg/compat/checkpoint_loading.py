"""MMEngine's checkpoints under ``torch.load(weights_only=True)``, the default since torch 2.6.

Beside its tensors a checkpoint holds the log's ``HistoryBuffer`` objects, their NumPy arrays, and
their statistics as calls of ``getattr``. Just those are allowed, and only during that load.
"""

import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader

from hyro_mmseg.errors import InputError, reason


def _statistic(owner: object, name: str) -> Callable:
    """Stands in for ``getattr``, through which a pickle could reach any function."""
    if owner is not HistoryBuffer or name not in ('min', 'max', 'mean', 'current'):
        raise pickle.UnpicklingError(f'GLOBAL getattr({name!r}) is not allowed')
    return getattr(HistoryBuffer, name)


def _allowed_globals() -> list:
    rebuilders = {
        '_reconstruct': np.empty(0).__reduce__()[0],
        'scalar': np.float64(0).__reduce__()[0],
    }
    numbers = np.typecodes['AllInteger'] + np.typecodes['Float'] + '?'
    return [
        HistoryBuffer,
        (_statistic, 'builtins.getattr'),
        np.ndarray,
        np.dtype,
        *{type(np.dtype(code)) for code in numbers},
        *(
            (function, f'numpy.{core}.multiarray.{name}')
            for name, function in rebuilders.items()
            for core in ('core', '_core')  # as NumPy 1 and NumPy 2 write them
        ),
    ]


def load_from_local(filename: str | Path, map_location: Any = 'cpu') -> Any:
    """Read a file written by ``torch.save`` without running any code from it."""
    path = Path(filename).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f'{path} does not exist or is not a file.')
    # Leaving the context forgets all that it was given, so leave out what the process allows.
    already = torch.serialization.get_safe_globals()
    extra = [item for item in _allowed_globals() if item not in already]
    try:
        with torch.serialization.safe_globals(extra):
            return torch.load(path, map_location=map_location, weights_only=True)
    except Exception as error:
        # torch's own message advises switching the safety off.
        if refused := re.search(r'GLOBAL (\S+) (was|whose|is) ', str(error)):
            raise InputError(
                f'{path} was refused: loading it would run {refused[1]}. '
                'Save it again with tensors and plain values only.'
            ) from None
        detail = '' if isinstance(error, pickle.UnpicklingError) else f' ({reason(error)})'
        raise InputError(f'{path} is damaged, truncated or not a checkpoint{detail}.') from error


def install() -> None:
    CheckpointLoader.register_scheme('', load_from_local, force=True)
