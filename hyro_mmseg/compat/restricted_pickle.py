"""``torch.load`` with a list of what the file may name, for torch before 2.6.

There ``weights_only=True`` cannot be given further classes, and has known holes.
"""

import codecs
import pickle
import tarfile
import zipfile
from collections import OrderedDict
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

_OF_TENSORS_AND_VALUES = (
    OrderedDict,
    set,
    bytes,
    codecs.encode,  # how pickle spells bytes
    torch.Size,
    torch._utils._rebuild_parameter,
    torch._utils._rebuild_tensor_v2,
)


def load(path: Path, map_location: Any, extra: Iterable) -> Any:
    """Load tensors, plain values and ``extra``: objects, or pairs of an object and its name."""
    allowed = {}
    for item in (*_OF_TENSORS_AND_VALUES, *extra):
        value, name = item if isinstance(item, tuple) else (item, None)
        allowed[name or f'{value.__module__}.{value.__name__}'] = value

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            full_name = f'{"builtins" if module == "__builtin__" else module}.{name}'
            if full_name not in allowed:
                raise pickle.UnpicklingError(f'GLOBAL {full_name} is not allowed')
            return allowed[full_name]

    _refuse_other_archives(path)
    restricted = SimpleNamespace(
        __name__=__name__,
        Unpickler=Unpickler,
        load=lambda file, **options: Unpickler(file, **options).load(),
    )
    return torch.load(path, map_location, restricted, weights_only=False)


def _refuse_other_archives(path: Path) -> None:
    """torch would run a TorchScript archive and unpack a tar file, without asking any unpickler."""
    with path.open('rb') as file:
        zipped = file.read(4) == b'PK\x03\x04'
    if zipped:
        with zipfile.ZipFile(path) as archive:
            if any('constants.pkl' in name.lower() for name in archive.namelist()):
                raise ValueError('it is a TorchScript program')
    elif tarfile.is_tarfile(path):
        raise ValueError('it is a tar archive')
