"""Score a model on benchmarks, or on your own data."""

import argparse
import sys
from pathlib import Path

from mmengine.config import Config

from hyro_mmseg.apis import SavePredictionsHook
from hyro_mmseg.checkpoints import ModelFile, find_model
from hyro_mmseg.cli import config_options, data_options
from hyro_mmseg.cli.runner import CommandRunner
from hyro_mmseg.datasets import BENCHMARKS, PUBLIC_BENCHMARKS, listing_once
from hyro_mmseg.engine import MergeAdaptersHook
from hyro_mmseg.errors import InputError

_OWN = 'own'


class _TestRunner(CommandRunner):
    def dump_config(self) -> None:
        """Leave the training run's config in the work folder as it is; the log has this one."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('model', help="a model file, a released model's name, or a config file")
    parser.add_argument('checkpoint', nargs='?', help='after a config, its checkpoint')
    parser.add_argument(
        '--benchmarks',
        nargs='+',
        choices=['all', *BENCHMARKS],
        default=[],
        metavar='NAME',
        help=f"all, or any of {', '.join(BENCHMARKS)}; by default the config's test set",
    )
    parser.add_argument('--limit', type=int, metavar='N', help='score only the first N images')
    parser.add_argument('--out', metavar='DIR', help='save the label maps here')
    parser.add_argument('--show-dir', metavar='DIR', help='save overlays here')
    parser.add_argument('--show', action='store_true', help='show each overlay in a window')
    parser.add_argument('--wait-time', type=float, default=2, help='seconds for each --show')
    parser.add_argument('--tta', action='store_true', help='also average with mirrored views')
    config_options.add_run_arguments(parser)
    data_options.add_data_arguments(parser)


@listing_once()
def run(args: argparse.Namespace) -> None:
    if args.limit is not None and args.limit < 1:
        raise InputError(f'--limit must be at least 1, not {args.limit}.')
    if args.out and args.show_dir and Path(args.out).resolve() == Path(args.show_dir).resolve():
        raise InputError('--out and --show-dir write files of the same names: give two folders.')
    config_options.import_extensions(args)
    published = None
    if args.checkpoint:
        config, weights = config_options.read_config(args.model), args.checkpoint
        if '://' not in weights and not Path(weights).expanduser().is_file():
            raise InputError(f'The checkpoint {weights} does not exist or is not a file.')
    else:
        weights = str(find_model(args.model))
        file = ModelFile.read(weights)
        config, published = file.to_config(), file.published
    config_options.apply_run_arguments(config, args, args.model)
    data_options.require_sections(config, args.model, 'test_dataloader', 'test_cfg')
    data_options.set_data_root(config, args.data_root)
    config.load_from, config.resume = weights, False
    if args.tta:
        config.merge_from_dict({'model.test_cfg.flip': True})
    datasets, missing = _find_datasets(config, args)
    config.test_cfg.update(
        type='BenchmarksLoop',
        datasets=datasets,
        missing=missing,
        limit=args.limit,
        published=published,
        outputs=[folder for folder in (args.out, args.show_dir) if folder],
        reuse=not args.show,
    )

    runner = _TestRunner.from_cfg(config)
    runner.register_hook(MergeAdaptersHook())
    if args.out or args.show_dir or args.show:
        wait_time = args.wait_time if args.show else None
        runner.register_hook(SavePredictionsHook(args.out, args.show_dir, wait_time))
    runner.test()


def _find_datasets(config: Config, args: argparse.Namespace) -> tuple[dict[str, dict], list[str]]:
    """The configs of what is to be scored, and the benchmarks of ``all`` that are not there."""
    base = config.test_dataloader.dataset
    names = [
        n for name in args.benchmarks for n in (PUBLIC_BENCHMARKS if name == 'all' else [name])
    ]
    datasets = {name: data_options.relocated(base, benchmark=name, split='val') for name in names}
    if own := data_options.own_data(args):
        datasets[_OWN] = data_options.relocated(base, **own)
    datasets = datasets or {base.get('benchmark') or _OWN: base}

    missing = []
    for name, dataset in datasets.items():
        try:
            data_options.require_files(dataset)
        except InputError as error:
            if name not in names or name in args.benchmarks:
                raise
            print(f'Skipping {name}: {error}', file=sys.stderr)
            missing.append(name)
    if len(missing) == len(datasets):
        raise InputError('None of the benchmarks was found. Name their folder with --data-root.')
    return {name: dataset for name, dataset in datasets.items() if name not in missing}, missing
