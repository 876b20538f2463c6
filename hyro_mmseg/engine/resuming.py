"""Choosing the checkpoint to resume from."""

import re
import zipfile
from pathlib import Path
from typing import NamedTuple

from hyro_mmseg import atomic
from hyro_mmseg.compat.checkpoint_loading import load_from_local
from hyro_mmseg.engine.loading import holds_weights
from hyro_mmseg.errors import InputError, reason

MARKER = 'last_checkpoint'
"""The file in a work folder where MMEngine notes the path of the last save."""


class ResumePoint(NamedTuple):
    """``passed_over`` has a sentence on each later file, and why it will not do."""

    checkpoint: str | None
    passed_over: list[str]


def find_resume_point(work_dir: str | Path, template: str = 'iter_{}.pth') -> ResumePoint:
    """The newest whole checkpoint of the run that last saved in a work folder, if any did.

    Args:
        template: The checkpoint hook's ``filename_tmpl``.
    """
    marker = Path(work_dir, MARKER)
    noted = marker.read_text(errors='replace').strip('\0 \r\n') if marker.is_file() else ''
    if '://' in noted:
        return ResumePoint(noted, [])
    last = _step_of(Path(noted), template)
    # The marker holds an absolute path, which is stale once the folder has moved.
    steps = _steps_in(Path(work_dir), template)
    if not steps and noted:
        beside, named = marker.with_name(Path(noted).name), Path(noted)
        steps = {p: step for p, step in _steps_in(named.parent, template).items() if step <= last}
        steps[beside if beside.is_file() else named] = last

    faults: dict[Path, str] = {}
    runs: dict[Path, object] = {}
    for path in sorted(steps, key=steps.__getitem__, reverse=True):
        try:
            runs[path] = _run_of(path)
        except (InputError, OSError) as error:
            faults[path] = str(error)
        if path in runs and (steps[path] <= last or last < 0):
            break
    if faults and not runs:
        raise InputError(
            f'{work_dir} has no whole checkpoint. {next(iter(faults.values()))}\n'
            'Restore one, or leave out --resume to start again.'
        )
    # A file past the marker was saved just before a kill, or by an earlier run in this folder.
    *_, our_run = None, *runs.values()
    chosen = next((path for path, run in runs.items() if run == our_run), None)
    faults.update({path: f'{path} is of another run.' for path in runs if runs[path] != our_run})
    drafts = atomic.drafts_in(work_dir, re.sub('{.*}', '*', template))
    passed_over = [f'{draft} is a save that was cut short.' for draft in drafts]
    passed_over += [why for path, why in faults.items() if chosen and steps[path] > steps[chosen]]
    return ResumePoint(str(chosen) if chosen else None, passed_over)


def _steps_in(folder: Path, template: str) -> dict[Path, int]:
    steps = {path: _step_of(path, template) for path in folder.glob('*')}
    return {path: step for path, step in steps.items() if step >= 0}


def _step_of(path: Path, template: str) -> int:
    """The step in a checkpoint's name; -1 for any other name."""
    match = re.fullmatch(r'(\d+)'.join(map(re.escape, re.split('{.*}', template))), path.name)
    return int(match[1]) if match else -1


def _run_of(path: Path) -> object:
    """The name under which a checkpoint's run first started, once the file is known to be whole."""
    checkpoint = load_from_local(path)
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, and does not read them.
            if archive.testzip():
                raise zipfile.BadZipFile('a checksum is wrong')
    except zipfile.BadZipFile as error:
        raise InputError(f'{path} is damaged ({reason(error)}).') from error
    if not (holds_weights(checkpoint) and checkpoint.keys() >= {'meta', 'message_hub'}):
        raise InputError(f'{path} holds no state of a training run.')
    return checkpoint['message_hub'].get('runtime_info', {}).get('experiment_name')
