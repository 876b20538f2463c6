"""The ``hyro`` command. ``tools/X.py`` is ``hyro X``."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version

from hyro_mmseg import compat
from hyro_mmseg.cli import (
    _live,
    analyze,
    benchmark,
    check_data,
    convert,
    export,
    onnx,
    predict,
    serve,
    test,
    train,
    tune,
)
from hyro_mmseg.errors import InputError, is_out_of_memory
from hyro_mmseg.models.segmentors.precision import tf32

_COMMANDS = {
    'predict': predict,
    'live': _live,
    'tune': tune,
    'serve': serve,
    'train': train,
    'test': test,
    'benchmark': benchmark,
    'export': export,
    'onnx': onnx,
    'convert': convert,
    'check_data': check_data,
    'analyze': analyze,
}


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Print a warning as one line, without the source code that raised it."""
    usual = warnings.formatwarning
    with warnings.catch_warnings():
        warnings.filterwarnings('ignore', 'The draw is False')  # MMSeg's hook, in every config
        warnings.formatwarning = lambda message, *_, **__: f'warning: {message}\n'
        try:
            yield
        finally:
            warnings.formatwarning = usual


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. Set ``HYRO_DEBUG=1`` to see every traceback."""
    parser = argparse.ArgumentParser('hyro', description='Open-vocabulary semantic segmentation.')
    parser.add_argument('--version', action='version', version=f'hyro {version("hyro-mmseg")}')
    commands = parser.add_subparsers(dest='command', required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors='backslashreplace')  # Class names may be in any script.
    try:
        with compat.for_our_runs(), _plain_warnings(), tf32(getattr(args, 'tf32', False)):
            _COMMANDS[args.command].run(args)
    except (InputError, OSError) as error:
        if os.environ.get('HYRO_DEBUG'):
            raise
        # An error from a loader's worker process comes with that process's traceback in front.
        message = str(error).rpartition(f'{type(error).__name__}: ')[2].strip()
        print(f'error: {message}', file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:
        if os.environ.get('HYRO_DEBUG') or not is_out_of_memory(error):
            raise
        print('error: Out of memory. Use smaller pictures or fewer classes.', file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print('Interrupted.', file=sys.stderr)
        return 130
    return 0
