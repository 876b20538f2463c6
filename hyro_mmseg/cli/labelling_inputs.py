"""Taking ``hyro predict``'s photos and videos in turn, and reporting how each went."""

import argparse
import errno
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from hyro_mmseg.apis import Prediction, Predictor
from hyro_mmseg.apis.output_folder import OutputFolder
from hyro_mmseg.apis.overlap import attempt, write_behind
from hyro_mmseg.errors import InputError
from hyro_mmseg.progress import progress_bar
from hyro_mmseg.video.frames import open_frames
from hyro_mmseg.video.labelling import FrameLabeller
from hyro_mmseg.video.writing import save_video
from hyro_mmseg.vocabulary import Vocabulary

_NO_WRITE_WILL_WORK = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


def label_photos(
    names: dict[Path, Path],
    predictor: Predictor,
    vocabulary: Vocabulary,
    out: OutputFolder,
    args: argparse.Namespace,
) -> list[str]:
    """Label and save each photo under its name, and return what went wrong."""
    todo = [
        photo
        for photo, name in names.items()
        if not (args.skip_done and attempt(photo, partial(out.keep_if_done, photo, name)) is True)
    ]
    options = {name: getattr(args, name) for name in ('templates', 'threshold', 'refine', 'tile')}

    def saving() -> Iterator[tuple[Path, Callable[[], Any]]]:
        for photo, result in predictor.predict_each(todo, vocabulary, **options):
            yield photo, partial(_save, result, out, photo, names[photo])
            del result  # A large one must not outlast its turn.

    done, kept, problems = 0, len(names) - len(todo), []
    for photo, stem in _progress(write_behind(saving(), overlap=not args.tile), len(todo), 'photo'):
        if isinstance(stem, InputError):
            if _ends_the_run(stem):
                raise InputError(
                    f'{stem} Stopped with {done + kept} of {len(names)} photos done; '
                    'go on with --skip-done.'
                ) from stem
            problems.append(str(stem))
            say(f'skipped: {stem}')
            continue
        if stem != names[photo].with_suffix('').as_posix():
            say(f'{photo} is saved as {stem}, since its own name is taken.')
        done += 1
    before = f' and kept {kept} from before' if kept else ''
    print(f'Labelled {done} {"photo" if done == 1 else "photos"}{before}, in {out.path}')
    return problems


def _save(result: Prediction | InputError, out: OutputFolder, photo: Path, name: Path) -> str:
    if isinstance(result, InputError):
        raise result
    return out.save(result, photo, name)


def label_video_file(
    video: Path,
    predictor: Predictor,
    vocabulary: Vocabulary,
    out: OutputFolder,
    args: argparse.Namespace,
) -> list[str]:
    """Label and save a video, and return what went wrong."""
    labeller = FrameLabeller(
        predictor,
        vocabulary,
        args.every,
        args.smoothing,
        args.templates,
        args.threshold,
        args.refine,
    )
    # A folder's name may have a dot in it, which starts no suffix.
    name = Path(f'{video.resolve().name}.mp4' if video.is_dir() else video.name)
    try:
        frames, count = open_frames(video, args.fps)
        results = _progress(labeller.label(frames), count, 'frame')
        stem = save_video(results, out, video, name, args.opacity)
    except InputError as error:
        if _ends_the_run(error):
            raise
        say(f'stopped: {error}')
        return [str(error)]
    print(f'Labelled {video}, as {out.path / stem}.overlay.mp4')
    return []


def _ends_the_run(error: InputError) -> bool:
    return getattr(error.__cause__, 'errno', None) in _NO_WRITE_WILL_WORK


def _progress(items: Iterable, total: int | None, unit: str) -> Iterable:
    return progress_bar(items, total=total, unit=unit, disable=total in (0, 1))


def say(message: str) -> None:
    tqdm.write(message, sys.stderr)
