"""The ``hyro`` command. ``tools/X.py`` is ``hyro X``."""

import argparse
import importlib
import io
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from hyro_mmseg.cli.flags import build_parser
from hyro_mmseg.errors import InputError, is_out_of_memory
from hyro_mmseg.utils.urls import hide_secrets


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. Set ``HYRO_DEBUG=1`` to see every traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors='backslashreplace')  # Class names may be in any script.
    try:
        _run(_parse(sys.argv[1:] if argv is None else argv))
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


def _parse(words: Sequence[str]) -> argparse.Namespace:
    """Read the arguments. Only those that are meant for a URL get its password and path."""
    parser = build_parser()
    args = parser.parse_args([hide_secrets(word) for word in words])
    for name in vars(args).keys() & {'source', 'checkpoint'}:
        setattr(args, name, getattr(parser.parse_args(words), name))
    return args


def _run(args: argparse.Namespace) -> None:
    """Import only what this command needs, and run it."""
    from hyro_mmseg.utils.precision import tf32

    command = importlib.import_module(f'{__name__}.{args.command}')
    with ExitStack() as stack, _plain_warnings(), tf32(getattr(args, 'tf32', False)):
        if 'launcher' in args:
            from hyro_mmseg.mmseg_ext.workarounds import for_our_runs

            stack.enter_context(for_our_runs())
        command.run(args)
    if getattr(args, 'launcher', 'none') != 'none':
        from mmengine.dist import barrier

        # A process that ends just after a collective call can abort in gloo's threads, and the
        # launcher would then kill the one that is still saving.
        barrier()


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
