"""Label each pixel of your photos with one of your words."""

import argparse
import sys
from pathlib import Path

from tqdm import tqdm

from hyro_mmseg.apis import Predictor
from hyro_mmseg.apis.classes import names_a_list, to_vocabulary
from hyro_mmseg.apis.output_folder import OutputFolder
from hyro_mmseg.apis.photos import local_path, photos_in
from hyro_mmseg.cli import config_options
from hyro_mmseg.errors import InputError, first_few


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
        '--model', default='starter', help='starter (the default), hyro-b16, or a model file'
    )
    parser.add_argument(
        '--background', action='store_true', help='add a class for what fits none of the others'
    )
    parser.add_argument(
        '--templates', nargs='+', metavar='TEXT', help="sentences such as 'a photo of a {}'"
    )
    parser.add_argument('--device', help='such as cpu or cuda:1; by default a GPU, if there is one')
    config_options.add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    classes = to_vocabulary(class_words(args.classes))
    photos, problems = find_photos(args.inputs)
    if not photos:
        raise InputError(' '.join(problems))
    for problem in problems:
        _say(f'skipped: {problem}')

    config_options.import_extensions(args)
    predictor = Predictor(args.model, device=args.device, cfg_options=args.cfg_options)
    print(f'Model: {args.model} ({predictor.path}), on {predictor.model.data_preprocessor.device}')
    vocabulary = predictor.vocabulary(classes, args.background, args.templates)
    if len(vocabulary) == 1:
        _say('warning: With one class, every pixel gets it. Add others, or --background.')
    if far := predictor.unfamiliar(vocabulary):
        _say(f'warning: {far}')

    out, done = OutputFolder(args.out, vocabulary), 0
    # A log file keeps every redraw.
    pace = 0.1 if sys.stderr.isatty() else 60
    for photo, name in tqdm(photos, unit='photo', disable=len(photos) == 1, mininterval=pace):
        try:
            prediction = predictor.predict(photo, vocabulary, templates=args.templates)
            stem = out.save(prediction, photo, name)
        except InputError as error:
            problems.append(str(error))
            _say(f'skipped: {error}')
            continue
        if stem != name.with_suffix('').as_posix():
            _say(f'{photo} is saved as {stem}, since its own name is taken.')
        done += 1

    if outdated := out.outdated():
        _say(f'warning: classes.json no longer describes {first_few(outdated)}, of an earlier run.')
    print(f'Labelled {done} photo{"s" * (done != 1)}, in {out.path}')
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
