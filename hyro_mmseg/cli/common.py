"""The flags and the config handling that training and testing share."""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

from mmengine.config import Config, DictAction
from mmengine.registry import init_default_scope
from mmseg.registry import DATASETS

from hyro_mmseg.errors import InputError, reason


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--data-root', metavar='DIR', help='the folder that holds the data sets')
    parser.add_argument(
        '--work-dir', metavar='DIR', help='for logs and results; by default work_dirs/CONFIG'
    )
    parser.add_argument(
        '--cfg-options',
        nargs='+',
        action=DictAction,
        metavar='KEY=VALUE',
        help='change the config, as in train_cfg.max_iters=100',
    )
    parser.add_argument(
        '--launcher',
        choices=['none', 'pytorch', 'slurm', 'mpi'],
        default='none',
        help='what started the processes of a distributed run',
    )
    parser.add_argument('--local_rank', '--local-rank', type=int, default=0, help=argparse.SUPPRESS)


def load_config(args: argparse.Namespace) -> Config:
    """The config file with the shared flags applied."""
    os.environ.setdefault('LOCAL_RANK', str(args.local_rank))
    path = Path(args.config)
    if not path.is_file() or path.suffix not in ('.py', '.json', '.yaml', '.yml'):
        raise InputError(f'{path} is not a config file.')
    try:
        config = Config.fromfile(path)
        config.merge_from_dict(args.cfg_options or {})
    except Exception as error:  # A config is Python, and can raise anything.
        raise InputError(f'{path} cannot be read as a config: {reason(error)}.') from error

    config.launcher = args.launcher
    config.work_dir = args.work_dir or config.get('work_dir') or f'work_dirs/{path.stem}'
    # The copy of the config in the work folder must bring the plugin into MMSeg's own tools.
    imports = config.setdefault('custom_imports', {}).get('imports', [])
    imports = [imports] if isinstance(imports, str) else imports
    config.custom_imports = {
        **config.custom_imports,
        'imports': list(dict.fromkeys(['hyro_mmseg', *imports])),
    }
    if args.data_root:
        for loader in ('train_dataloader', 'val_dataloader', 'test_dataloader'):
            for dataset in leaf_datasets((config.get(loader) or {}).get('dataset')):
                dataset['data_root'] = args.data_root
    init_default_scope(config.get('default_scope', 'mmseg'))
    return config


def leaf_datasets(dataset: dict | None) -> Iterator[dict]:
    """The configs that read files, from inside any ``ConcatDataset`` or ``RepeatDataset``."""
    if dataset is None:
        return
    inner = [dataset['dataset']] if 'dataset' in dataset else dataset.get('datasets')
    if inner is None:
        yield dataset
    for child in inner or ():
        yield from leaf_datasets(child)


def check_data(dataset: dict) -> None:
    """Report missing files now, not once the model has been built."""
    for leaf in leaf_datasets(dataset):
        DATASETS.build({**leaf, 'lazy_init': True})
