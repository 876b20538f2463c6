"""What every careful write of a file needs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hyro_mmseg.errors import InputError, reason


@contextmanager
def reporting_write_errors(path: Path) -> Iterator[None]:
    """Turn an ``OSError`` in this block into an ``InputError`` that names ``path``."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f'Could not write {path}: {error.strerror or reason(error)}. '
            'Make room, or use another folder; earlier files are unharmed.'
        ) from error


def flush(path: Path) -> None:
    """Wait until all of a file is on the disk."""
    with path.open('rb+') as file:
        os.fsync(file.fileno())
