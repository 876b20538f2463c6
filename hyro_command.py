"""The entry point of ``hyro``. It stands outside the package, which takes seconds to import."""

import sys
from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. Ctrl-C during the import ends it quietly too."""
    try:
        from hyro_mmseg import cli
    except KeyboardInterrupt:
        print('Interrupted.', file=sys.stderr)
        return 130
    return cli.main(argv)
