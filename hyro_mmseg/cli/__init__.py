"""The ``hyro`` command. ``tools/X.py`` is ``hyro X``."""

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence

from hyro_mmseg.cli import analyze, benchmark, check_data, convert, export, predict, test, train
from hyro_mmseg.errors import InputError

_COMMANDS = {
    'predict': predict,
    'train': train,
    'test': test,
    'benchmark': benchmark,
    'export': export,
    'convert': convert,
    'check_data': check_data,
    'analyze': analyze,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. Set ``HYRO_DEBUG=1`` to see every traceback."""
    parser = argparse.ArgumentParser('hyro', description='Open-vocabulary semantic segmentation.')
    commands = parser.add_subparsers(dest='command', required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors='backslashreplace')  # Class names may be in any script.
    try:
        _COMMANDS[args.command].run(args)
    except (InputError, OSError) as error:
        if os.environ.get('HYRO_DEBUG'):
            raise
        # An error from a loader's worker process comes with that process's traceback in front.
        message = str(error).rpartition(f'{type(error).__name__}: ')[2].strip()
        print(f'error: {message}', file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:
        # torch raises a RuntimeError when memory runs out.
        full = isinstance(error, MemoryError) or re.search('(allocate|out of) memory', str(error))
        if os.environ.get('HYRO_DEBUG') or not full:
            raise
        print('error: Out of memory. Use smaller pictures or fewer classes.', file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print('Interrupted.', file=sys.stderr)
        return 130
    return 0
