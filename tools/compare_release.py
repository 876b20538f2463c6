"""Run ``hyro predict`` at a released commit and at this one, and compare labels and time.

python tools/compare_release.py 6d6df54 photos --model starter --classes dog grass --background
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

_ROOT = Path(__file__).resolve().parents[1]


def _predict(checkout: Path, arguments: tuple[str, ...], out: Path) -> float:
    """Run that checkout's command, and return the seconds that it took."""
    path = os.pathsep.join([str(checkout), os.environ.get('PYTHONPATH', '')])
    command = [sys.executable, f'{checkout}/tools/predict.py', *arguments, '--out', str(out)]
    start = time.perf_counter()
    subprocess.run(command, env={**os.environ, 'PYTHONPATH': path}, check=True)
    return time.perf_counter() - start


def main(commit: str, *arguments: str) -> int:
    """Print how many labels differ and both times. The exit status is 1 if any label differs."""
    with tempfile.TemporaryDirectory() as folder:
        checkout, before, now = (Path(folder, name) for name in ('checkout', 'before', 'now'))
        subprocess.run(['git', 'clone', '-qn', str(_ROOT), str(checkout)], check=True)
        subprocess.run(['git', '-C', str(checkout), 'checkout', '-q', commit], check=True)
        seconds = _predict(checkout, arguments, before), _predict(_ROOT, arguments, now)
        differing = [
            np.count_nonzero(np.array(Image.open(old)) != Image.open(now / old.relative_to(before)))
            for old in before.rglob('*.labels.png')
        ]
    print(f'{sum(differing):,} labels differ in {len(differing)} label maps.')
    print(f'{commit} took {seconds[0]:.1f} s, and this checkout {seconds[1]:.1f} s.')
    return int(any(differing) or not differing)


if __name__ == '__main__':
    sys.exit(main(*sys.argv[1:]))
