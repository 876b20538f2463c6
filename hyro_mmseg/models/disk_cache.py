"""A frozen module's outputs, kept on disk."""

import hashlib
import sqlite3
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import compress
from pathlib import Path

import diskcache
import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from hyro_mmseg.errors import reason
from hyro_mmseg.models.weights import digest_of

_FORMAT = 2  # Part of each entry's name. Those of the first format had no checksum.
_CHECKSUM_BYTES = 32


class DiskCache:
    """Tensors by a key and by the weights that made them. Processes can share a folder.

    Beyond ``max_bytes`` the oldest entries go. A damaged entry counts as missing. A folder that
    cannot be used gets one warning, and nothing is kept.

    Args:
        settings: Whatever else the outputs depend on. Like a key, it counts by its ``repr``.
    """

    def __init__(
        self, module: nn.Module, folder: str | Path, max_bytes: float, settings: object = None
    ) -> None:
        self._folder, self._max_bytes = Path(folder).expanduser(), int(max_bytes)
        self._module, self._settings = module, settings
        self._versions: list[tuple[int, int]] = []
        self._digest = ''
        self._usable = True

    def read(self, key: object) -> tuple[Tensor, ...] | None:
        """The tensors on the CPU, or ``None`` if they are not there."""
        if not self._usable:
            return None
        with self._giving_up_on_errors():
            entry = self._store.get(name := self._name(key), b'')
            checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
            if checksum == _checksum(name, content):
                tensors = load(content)
                return tuple(tensors[str(index)] for index in range(len(tensors)))
        return None

    def write(self, key: object, tensors: Sequence[Tensor]) -> None:
        if self._usable:
            copies = (x.cpu().clone(memory_format=torch.contiguous_format) for x in tensors)
            name, content = self._name(key), save({str(i): x for i, x in enumerate(copies)})
            with self._giving_up_on_errors():
                self._store[name] = _checksum(name, content) + content

    def digest(self) -> str:
        """A hash of the module's weights, which is computed again only when they change."""
        parameters = list(self._module.parameters())
        if (versions := versions_of(parameters)) != self._versions:
            self._versions, self._digest = versions, digest_of(parameters)
        return self._digest

    @cached_property
    def _store(self) -> diskcache.Cache:
        return diskcache.Cache(self._folder, size_limit=self._max_bytes)

    def _name(self, key: object) -> str:
        device = next(self._module.parameters()).device
        parts = self.digest(), self._settings, compute_dtype(device), key, *_tf32_operations(device)
        return f'{_FORMAT}-{hashlib.sha256(repr(parts).encode()).hexdigest()}'

    @contextmanager
    def _giving_up_on_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, diskcache.Timeout) as error:
            self._usable = False
            warnings.warn(
                f'The cache in {self._folder} cannot be used ({reason(error)}), so its contents '
                'are computed again. It is safe to remove that folder.',
                stacklevel=1,
            )


def versions_of(parameters: Sequence[Tensor]) -> list[tuple[int, int]]:
    """A value that changes with every change in place, by an optimiser or by loading weights."""
    return [(p.data_ptr(), p._version) for p in parameters]


def compute_dtype(device: torch.device) -> torch.dtype:
    """The type that matrices are multiplied in, which autocast changes."""
    probe = torch.empty(0, 0, device=device)
    return (probe @ probe).dtype


def _tf32_operations(device: torch.device) -> list[str]:
    """The operations in which the device may round float32 factors to 10 bits."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    if device.type != 'cuda':
        return []
    if hasattr(matmul, 'fp32_precision'):  # Once this is set, reading allow_tf32 raises an error.
        backends = matmul, cudnn.conv  # type: ignore[attr-defined]
        allowed = [backend.fp32_precision == 'tf32' for backend in backends]
    else:
        allowed = [matmul.allow_tf32, cudnn.allow_tf32]
    return list(compress(('matmul', 'conv'), allowed))


def _checksum(name: str, content: bytes) -> bytes:
    """A hash of an entry and its name, so that one entry cannot pass for another."""
    checksum = hashlib.sha256(name.encode())
    checksum.update(content)
    return checksum.digest()
