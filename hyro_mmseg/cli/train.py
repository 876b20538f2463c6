"""Train a model from a config."""

import argparse
from dataclasses import asdict
from pathlib import Path

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.logging import print_log
from mmengine.runner import Runner

from hyro_mmseg.checkpoints import ModelFile, find_model
from hyro_mmseg.checkpoints.model_file import plain
from hyro_mmseg.cli import config_options, data_options
from hyro_mmseg.datasets import open_source
from hyro_mmseg.engine import NewPartsHook
from hyro_mmseg.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('config', help='a config file')
    parser.add_argument(
        '--start-from',
        metavar='MODEL',
        help="train this model file or released model, by the config's recipe",
    )
    parser.add_argument(
        '--resume', action='store_true', help='go on from the last checkpoint in the work folder'
    )
    parser.add_argument('--amp', action='store_true', help='train in mixed precision, on a GPU')
    config_options.add_run_arguments(parser)
    own = data_options.add_data_arguments(parser)
    own.add_argument('--val-images', metavar='DIR', help='photos to validate and test on')
    own.add_argument('--val-masks', metavar='DIR', help='their masks')


def run(args: argparse.Namespace) -> None:
    config_options.import_extensions(args)
    config = config_options.read_config(args.config)
    new_parts = _start_from(config, find_model(args.start_from)) if args.start_from else []
    _use_own_data(config, args)
    config_options.apply_run_arguments(config, args, args.config)
    data_options.set_data_root(config, args.data_root)
    if args.resume:
        _resume(config)
    if args.amp:
        if get_device() == 'cpu':
            raise InputError('--amp needs a GPU, and torch finds none.')
        config.optim_wrapper.update(type='AmpOptimWrapper')
    for loader in ('train_dataloader', 'val_dataloader'):
        if config.get(loader):
            data_options.require_files(config[loader].dataset)

    runner = Runner.from_cfg(config)
    if new_parts and not config.get('resume'):
        runner.register_hook(NewPartsHook(new_parts))
    runner.train()


def _start_from(config: Config, path: Path) -> list[str]:
    """Put a file's model into the config, and return the names of the parts that it lacks.

    The config still says what is trained and how, and may add necks.
    """
    file, recipe = ModelFile.read(path), config.model
    model = {**file.model, 'frozen': list(recipe.get('frozen', ()))}
    for key in ('train_cfg', 'auxiliary_head', 'ignore_index', 'vocabulary'):
        model.pop(key, None)
        if key in recipe:
            model[key] = recipe[key]
    new_parts = [part for part in ('neck', 'text_neck') if recipe.get(part) and not model.get(part)]
    model.update({part: recipe[part] for part in new_parts})

    wanted, present = (
        plain([source['backbone'].get(key) for key in ('image_adapter', 'text_adapter')])
        for source in (recipe, model)
    )
    if any(wanted) and wanted != present:
        raise InputError(
            f'The config trains adapters, and {path} has {"others" if any(present) else "none"}. '
            'Use the config that it was trained with, or one with necks.'
        )
    if any(present) and not any(wanted):
        model['frozen'].append('backbone')  # The config has no learning rate meant for them.
    config.model, config.load_from = model, str(path)
    return new_parts


def _use_own_data(config: Config, args: argparse.Namespace) -> None:
    own = data_options.own_data(args)
    if bool(args.val_images) != bool(args.val_masks) or (args.val_images and not own):
        raise InputError('--val-images and --val-masks go together, and with --images.')
    if not own:
        return
    config.train_dataloader.dataset = data_options.relocated(config.train_dataloader.dataset, **own)
    source = open_source(**own)
    config.model.vocabulary = plain(asdict(source.vocabulary))
    if args.val_images:
        held_out = {**own, 'images': args.val_images, 'masks': args.val_masks}
        if source.coding.ignores(255):  # A few masks alone could suggest otherwise.
            held_out['ignore'] = [*args.ignore, 255]
        for loader in ('val_dataloader', 'test_dataloader'):
            config[loader].dataset = data_options.relocated(config[loader].dataset, **held_out)
        config.train_cfg.val_begin = 1  # so that even a short run ends with a score
    else:
        config.val_dataloader = config.val_evaluator = config.val_cfg = None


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
