"""Label each pixel of your photos or videos with one of your words."""

import argparse
import importlib.util
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from hyro_mmseg._drawing import OPACITY
from hyro_mmseg._objects.things import things_of
from hyro_mmseg._photos import local_path
from hyro_mmseg._words.classes import names_a_list, to_vocabulary
from hyro_mmseg.apis import Predictor
from hyro_mmseg.apis.photos import photos_in
from hyro_mmseg.checkpoints import ModelFile, find_model
from hyro_mmseg.cli import config_options, data_options
from hyro_mmseg.cli._output_options import open_folder
from hyro_mmseg.cli._raster_inputs import RasterLabeller, rasters_among
from hyro_mmseg.cli.labelling_inputs import label_photos, label_video_file, say
from hyro_mmseg.cli.video_options import add_video_arguments
from hyro_mmseg.datasets.source import list_files
from hyro_mmseg.errors import InputError, first_few
from hyro_mmseg.formats import WRITERS
from hyro_mmseg.limits import check_share
from hyro_mmseg.video.frames import FPS, VIDEO_SUFFIXES, is_video
from hyro_mmseg.vocabulary import Vocabulary


class _NamesOrTrue(argparse.Action):
    """Store the names that follow a flag, or ``True`` if none does."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, values or True)


def add_class_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--classes',
        nargs='+',
        metavar='NAME',
        help="names, such as cat 'sofa|couch'; or one class list's file, or a benchmark's name. "
        'A tuned model has its own',
    )
    parser.add_argument(
        '--background', action='store_true', help='add a class for what fits none of the others'
    )
    parser.add_argument(
        '--templates', nargs='+', metavar='TEXT', help="sentences such as 'a photo of a {}'"
    )


def _add_explain(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--explain', action='store_true', help="print each class's prompts, and the background's"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('inputs', nargs='+', metavar='INPUT', help='photos, folders or videos')
    add_class_arguments(parser)
    parser.add_argument('--out', required=True, metavar='DIR', help='for label maps and overlays')
    parser.add_argument(
        '--format',
        nargs='+',
        action='extend',
        default=[],
        choices=list(WRITERS),
        metavar='NAME',
        help=f'also write any of {", ".join(WRITERS)}',
    )
    _add_explain(parser)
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
    data_options.add_bands(parser)
    parser.add_argument(
        '--objects',
        nargs='*',
        action=_NamesOrTrue,
        default=False,
        metavar='NAME',
        help='split the classes that can be counted into objects, or else the named ones',
    )
    config_options.add_sam(parser)
    parser.add_argument(
        '--opacity', type=float, default=OPACITY, metavar='SHARE', help="of the overlay's colours"
    )
    parser.add_argument(
        '--skip-done',
        action='store_true',
        help='pass over inputs that --out has with the same options',
    )
    parser.add_argument(
        '--overwrite', action='store_true', help="also replace files that are edited, or not hyro's"
    )
    config_options.add_literal(parser)
    config_options.add_model_arguments(parser)
    video = add_video_arguments(parser, "take a folder's pictures as the frames of one video")
    video.add_argument(
        '--fps', type=float, default=FPS, help=f'of such a folder; {FPS:g} by default'
    )


def run(args: argparse.Namespace) -> None:
    classes = checked_classes(args)
    check_share('--opacity', args.opacity)
    videos = [given for given in dict.fromkeys(args.inputs) if _is_video(given, args.video)]
    photos, problems = find_photos([given for given in args.inputs if given not in videos])
    if passed_over := _videos_in_folders(args.inputs, videos):
        say(f'warning: Videos in a folder are not labelled. Name each: {first_few(passed_over)}.')
    if not photos and not videos:
        raise InputError(' '.join(problems))
    if not videos and (args.video or args.every != 1):
        raise InputError('No input is a video. For a folder of frames, give it with --video.')
    rasters = rasters_among(dict(photos), args)
    for problem in problems:
        say(f'skipped: {problem}')

    predictor = config_options.open_predictor(args)
    # A bad option is no fault of a photo.
    predictor.protocol(threshold=args.threshold, refine=args.refine, tile=args.tile)
    vocabulary = _resolve_and_warn(predictor, classes, args)
    if objects := getattr(args, 'objects', False):
        things = [vocabulary.names[index] for index in things_of(vocabulary, objects)]
        names = first_few(things, 10) or 'no class, since none can be counted'
        say(f'Splitting into objects: {names}. To choose, name the classes after --objects.')

    clips = [local_path(video) for video in videos]
    with open_folder(dict(photos), clips, predictor, vocabulary, args) as out:
        if plain := {path: name for path, name in photos if path not in rasters}:
            problems += label_photos(plain, predictor, vocabulary, out, args)
        for path, name in rasters.items():
            problems += RasterLabeller(predictor, vocabulary, out, args).label(path, name)
        for video in clips:
            problems += label_video_file(video, predictor, vocabulary, out, args)
    if outdated := out.outdated():
        say(f'warning: classes.json no longer describes {first_few(outdated)}, of an earlier run.')
    if problems:
        raise InputError(f'{len(problems)} of the inputs failed; see above.')


def checked_classes(args: argparse.Namespace) -> str | list[str] | None:
    """The classes that the flags name, or ``None`` for the model's own. No model is loaded."""
    if args.classes:
        to_vocabulary(classes := class_words(args.classes))
        return classes
    if not (args.model and ModelFile.read(find_model(args.model)).own_classes):
        raise InputError('Name what to look for, as in --classes cat dog.')
    return None


def _resolve_and_warn(
    predictor: Predictor, classes: str | list[str] | None, args: argparse.Namespace
) -> Vocabulary:
    """Read the classes, warn of any that will not work as they are meant, and explain if asked."""
    background = args.background or args.threshold is not None
    vocabulary = predictor.vocabulary(classes, background, args.templates)
    if len(vocabulary) == 1:
        say('warning: With one class, every pixel gets it. Add others, or --background.')
    if far := predictor.unfamiliar(vocabulary):
        say(f'warning: {far}')
    if getattr(args, 'explain', False):
        print(predictor.explain(vocabulary, templates=args.templates))
    return vocabulary


def _is_video(given: str, folders_too: bool) -> bool:
    path = local_path(given)
    if path.suffix.lower() == '.gif' and not importlib.util.find_spec('av'):
        return False  # Without the extra, its first frame is labelled, with a warning.
    return folders_too if path.is_dir() else path.is_file() and is_video(path)


def _videos_in_folders(inputs: list[str], videos: list[str]) -> list[Path]:
    """List the videos that lie in the folders among the inputs, and are no inputs themselves."""
    folders = (path for path in map(local_path, inputs) if path.is_dir())
    found: set[Path] = set()
    for folder in folders:
        with suppress(InputError):  # Listing its photos has reported it.
            found.update(chain(*list_files(folder, VIDEO_SUFFIXES).values()))
    found -= set(map(local_path, videos))
    return sorted(path for path in found if not path.stem.endswith('.overlay'))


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
