"""Label each pixel of your photos with one of your words."""

import argparse
import errno
import sys
from pathlib import Path

from tqdm import tqdm

from hyro_mmseg.apis import Predictor
from hyro_mmseg.apis.classes import names_a_list, to_vocabulary
from hyro_mmseg.apis.drawing import OPACITY
from hyro_mmseg.apis.output_folder import OutputFolder
from hyro_mmseg.apis.photos import local_path, photos_in
from hyro_mmseg.apis.predictor import naming_photo
from hyro_mmseg.cli import config_options
from hyro_mmseg.errors import InputError, first_few
from hyro_mmseg.limits import check_share

_NO_WRITE_WILL_WORK = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('inputs', nargs='+', metavar='IMAGE_OR_FOLDER')
    parser.add_argument(
        '--classes',
        nargs='+',
        required=True,
        metavar='NAME',
        help="names, such as cat 'sofa|couch'; or one class list's file, or a benchmark's name",
    )
    parser.add_argument('--out', required=True, metavar='DIR', help='for label maps and overlays')
    parser.add_argument(
        '--model', help='hyro-siglip2 (the default), starter, hyro-b16, or a model file'
    )
    parser.add_argument(
        '--background', action='store_true', help='add a class for what fits none of the others'
    )
    parser.add_argument(
        '--threshold',
        type=float,
        metavar='SHARE',
        help='less confident pixels go to the background',
    )
    parser.add_argument(
        '--refine',
        action=argparse.BooleanOptionalAction,
        help="move boundaries onto the photo's own edges; by default as the model says",
    )
    parser.add_argument(
        '--tile', type=int, metavar='SIZE', help='label overlapping tiles of this side, in pixels'
    )
    parser.add_argument(
        '--opacity', type=float, default=OPACITY, metavar='SHARE', help="of the overlay's colours"
    )
    parser.add_argument(
        '--skip-done', action='store_true', help='pass over photos that --out already has'
    )
    parser.add_argument(
        '--templates', nargs='+', metavar='TEXT', help="sentences such as 'a photo of a {}'"
    )
    config_options.add_device(parser)
    config_options.add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    classes = class_words(args.classes)
    to_vocabulary(classes)  # to refuse bad ones before the model is loaded
    check_share('--opacity', args.opacity)
    photos, problems = find_photos(args.inputs)
    if not photos:
        raise InputError(' '.join(problems))
    for problem in problems:
        _say(f'skipped: {problem}')

    config_options.import_extensions(args)
    predictor = Predictor(args.model, device=args.device, cfg_options=args.cfg_options)
    print(
        f'Model: {predictor.name} ({predictor.path}), on {predictor.model.data_preprocessor.device}'
    )
    options = {name: getattr(args, name) for name in ('threshold', 'refine', 'tile')}
    predictor.protocol(**options)  # A bad option is no fault of a photo.
    background = args.background or args.threshold is not None
    vocabulary = predictor.vocabulary(classes, background, args.templates)
    if len(vocabulary) == 1:
        _say('warning: With one class, every pixel gets it. Add others, or --background.')
    if far := predictor.unfamiliar(vocabulary):
        _say(f'warning: {far}')

    out, done, kept = OutputFolder(args.out, vocabulary, args.opacity), 0, 0
    # A log file keeps every redraw.
    pace = 0.1 if sys.stderr.isatty() else 60
    for photo, name in tqdm(photos, unit='photo', disable=len(photos) == 1, mininterval=pace):
        try:
            if args.skip_done and out.keep_if_done(photo, name):
                kept += 1
                continue
            with naming_photo(photo):
                prediction = predictor.predict(photo, vocabulary, False, args.templates, **options)
                stem = out.save(prediction, photo, name)
        except InputError as error:
            if getattr(error.__cause__, 'errno', None) in _NO_WRITE_WILL_WORK:
                raise InputError(
                    f'{error} Stopped with {done + kept} of {len(photos)} photos done; '
                    'go on with --skip-done.'
                ) from error
            problems.append(str(error))
            _say(f'skipped: {error}')
            continue
        if stem != name.with_suffix('').as_posix():
            _say(f'{photo} is saved as {stem}, since its own name is taken.')
        done += 1

    if outdated := out.outdated():
        _say(f'warning: classes.json no longer describes {first_few(outdated)}, of an earlier run.')
    before = f' and kept {kept} from before' if kept else ''
    print(f'Labelled {done} {"photo" if done == 1 else "photos"}{before}, in {out.path}')
    if problems:
        raise InputError(f'{len(problems)} of the inputs failed; see above.')


def class_words(given: list[str]) -> str | list[str]:
    """What was meant by ``cat dog``, ``cat, dog``, ``cat,dog`` or a lone file or benchmark."""
    if len(given) == 1 and names_a_list(given[0]):
        return given[0]
    words = given[0].removesuffix(',').split(',') if len(given) == 1 else given
    return [word.removesuffix(',') for word in words]


def find_photos(inputs: list[str]) -> tuple[list[tuple[Path, Path]], list[str]]:
    """Each photo once, with its name in the output folder; and what is wrong with other inputs."""
    photos: dict[Path, tuple[Path, Path]] = {}
    problems = []
    for given in map(local_path, inputs):
        try:
            if not given.exists():
                raise InputError(f'{given} does not exist.')
            root, found = (given, photos_in(given)) if given.is_dir() else (given.parent, [given])
        except InputError as error:
            problems.append(str(error))
            continue
        for photo in found:
            photos.setdefault(photo.absolute(), (photo, photo.relative_to(root)))
    return list(photos.values()), problems


def _say(message: str) -> None:
    tqdm.write(message, sys.stderr)
