"""The flags that say which data to use, and what they do to a config."""

import argparse
import sys
from collections.abc import Callable, Mapping
from typing import TypeVar

from mmengine.config import Config
from mmseg.registry import DATASETS

from hyro_mmseg.datasets import PUBLIC_BENCHMARKS
from hyro_mmseg.datasets.configs import leaf_datasets
from hyro_mmseg.errors import InputError, as_config_error

_LOADERS = ('train_dataloader', 'val_dataloader', 'test_dataloader')
_OWN_DATA = ('images', 'masks', 'classes', 'ignore', 'reduce_zero_label')
_LOCATION = ('benchmark', 'indices', 'bands', *_OWN_DATA)
_Opened = TypeVar('_Opened')


def add_data_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    parser.add_argument('--data-root', metavar='DIR', help='the folder that holds the benchmarks')
    return add_own_data_arguments(parser)


def add_own_data_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    own = parser.add_argument_group('your own data')
    own.add_argument('--images', metavar='DIR', help='a folder of photos')
    own.add_argument(
        '--masks', metavar='PATH', help="a folder of masks, or a labelling tool's export"
    )
    own.add_argument('--classes', metavar='FILE', help='a class list, unless --masks brings one')
    own.add_argument(
        '--ignore',
        nargs='+',
        default=[],
        metavar='ID',
        help="ids, colours or an export's classes to leave unlabelled",
    )
    own.add_argument(
        '--reduce-zero-label', action='store_true', help='0 is unlabelled, and the first class is 1'
    )
    add_bands(own)
    return own


def add_bands(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        '--bands',
        nargs='+',
        type=int,
        metavar='N',
        help="a raster's red, green and blue bands, or one as grey, counted from 1",
    )


def own_data(args: argparse.Namespace) -> dict | None:
    """The dataset arguments for the user's own data, if the flags name any."""
    settings = {key: getattr(args, key) for key in _OWN_DATA}
    if bands := getattr(args, 'bands', None):  # A caller's own arguments may lack it.
        settings['bands'] = bands
    if not any(settings.values()):
        return None
    if missing := [key for key in ('images', 'masks') if not settings[key]]:
        raise InputError(f'Your own data needs --images and --masks; add --{missing[0]}.')
    return settings


def _open_benchmarks(
    args: argparse.Namespace, open_one: Callable[[str], _Opened]
) -> dict[str, _Opened]:
    """Open each of ``--benchmarks``. Those of ``all`` that are not there are skipped, and named."""
    opened = {}
    for given in args.benchmarks:
        for name in PUBLIC_BENCHMARKS if given == 'all' else [given]:
            try:
                opened[name] = open_one(name)
            except InputError as error:
                if name in args.benchmarks:
                    raise
                print(f'Skipping {name}: {error}', file=sys.stderr)
    return opened


def relocated(dataset: Mapping, **location: object) -> dict:
    """A dataset's config, with its pipeline and options, pointed at other files."""
    leaf = next(leaf_datasets(dataset))
    return {**{key: value for key, value in leaf.items() if key not in _LOCATION}, **location}


def set_data_root(config: Config, data_root: str | None) -> None:
    for loader in _LOADERS if data_root else ():
        for dataset in leaf_datasets((config.get(loader) or {}).get('dataset')):
            dataset['data_root'] = data_root


def require_files(dataset: Mapping) -> None:
    """Report missing files now, not once the model has been built."""
    for leaf in leaf_datasets(dataset):
        with as_config_error('a data set'):
            DATASETS.build({**leaf, 'lazy_init': True})


def require_sections(config: Config, source: str, *names: str) -> None:
    if missing := [name for name in names if not isinstance(config.get(name), Mapping)]:
        is_student = config.get('model', {}).get('type') == 'Distiller'
        remedy = 'Run `hyro export` first, and give that file.' if is_student else 'Add one.'
        raise InputError(f'{source} has no {missing[0]}, which this command needs. {remedy}')
