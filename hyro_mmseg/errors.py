"""The error for what a user can put right."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager


class InputError(ValueError):
    """A file, setting or class name cannot be used. Commands print it without a traceback."""


def first_few(items: Iterable[object], limit: int = 3) -> str:
    """List items for a message: ``a, b, c and 4 more``."""
    names = [str(item) for item in items]
    rest = f' and {len(names) - limit} more' if len(names) > limit else ''
    return ', '.join(names[:limit]) + rest


def reason(error: BaseException) -> str:
    """The first line of another library's error, to quote in ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip('.') if lines else type(error).__name__


@contextmanager
def blaming(problem: str, remedy: str) -> Iterator[None]:
    """For a block that acts on the user's settings, and can raise anything if they are wrong."""
    try:
        yield
    except (InputError, OSError):
        raise
    except Exception as error:
        detail = reason(error).strip('\'"').partition('. ')[0][:200]
        raise InputError(f'{problem} ({type(error).__name__}: {detail}). {remedy}') from error


def blaming_config_of(part: str) -> AbstractContextManager[None]:
    return blaming(f'The config of {part} cannot be used', 'Check it, and any --cfg-options.')
