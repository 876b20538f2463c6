"""Train a model from a config."""

import argparse
from pathlib import Path

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.logging import print_log
from mmengine.runner import Runner

from hyro_mmseg.cli.common import add_run_arguments, check_data, load_config
from hyro_mmseg.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('config', help='a config file')
    parser.add_argument(
        '--resume', action='store_true', help='go on from the last checkpoint in the work folder'
    )
    parser.add_argument('--amp', action='store_true', help='train in mixed precision, on a GPU')
    add_run_arguments(parser)


def run(args: argparse.Namespace) -> None:
    config = load_config(args)
    if args.resume:
        _resume(config)
    if args.amp:
        if get_device() == 'cpu':
            raise InputError('--amp needs a GPU, and torch finds none.')
        config.optim_wrapper.update(type='AmpOptimWrapper')
    for loader in ('train_dataloader', 'val_dataloader'):
        if config.get(loader):
            check_data(config[loader].dataset)
    Runner.from_cfg(config).train()


def _resume(config: Config) -> None:
    """Prefer the work folder's own checkpoint to ``load_from``, which is where the run began.

    MMEngine would take ``load_from``, and so start a pre-empted run from another run's last step.
    """
    marker = Path(config.work_dir, 'last_checkpoint')
    if marker.is_file():
        # The marker holds an absolute path, which is stale once the folder has moved.
        last = Path(marker.read_text().strip())
        beside = marker.with_name(last.name)
        config.load_from, config.resume = str(beside if beside.is_file() else last), True
    else:
        print_log(f'{config.work_dir} has no checkpoint to resume; starting at step 0.')
