"""Score a checkpoint on benchmarks."""

import argparse
from pathlib import Path

from mmengine.runner import Runner

from hyro_mmseg.apis import SavePredictionsHook
from hyro_mmseg.cli.common import add_run_arguments, check_data, load_config
from hyro_mmseg.datasets import BENCHMARKS
from hyro_mmseg.engine import MergeAdaptersHook
from hyro_mmseg.errors import InputError
from hyro_mmseg.evaluation.benchmarks_loop import benchmark_datasets


class _TestRunner(Runner):
    def dump_config(self) -> None:
        """Leave the training run's config in the work folder as it is; the log has this one."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('config', help='a config file')
    parser.add_argument('checkpoint', help='a checkpoint of that config')
    parser.add_argument(
        '--benchmarks',
        nargs='+',
        choices=list(BENCHMARKS),
        metavar='NAME',
        help=f"from {', '.join(BENCHMARKS)}; by default the config's test set",
    )
    parser.add_argument('--limit', type=int, metavar='N', help='score only the first N images')
    parser.add_argument('--out', metavar='DIR', help='save the label maps here')
    parser.add_argument('--show-dir', metavar='DIR', help='save overlays here')
    parser.add_argument('--show', action='store_true', help='show each overlay in a window')
    parser.add_argument('--wait-time', type=float, default=2, help='seconds for each --show')
    parser.add_argument('--tta', action='store_true', help='also average with mirrored views')
    add_run_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if args.limit is not None and args.limit < 1:
        raise InputError(f'--limit must be at least 1, not {args.limit}.')
    if '://' not in args.checkpoint and not Path(args.checkpoint).expanduser().is_file():
        raise InputError(f'The checkpoint {args.checkpoint} does not exist or is not a file.')
    config = load_config(args)
    config.load_from, config.resume = args.checkpoint, False
    if args.tta:
        config.merge_from_dict({'model.test_cfg.flip': True})

    for dataset in benchmark_datasets(config.test_dataloader.dataset, args.benchmarks).values():
        check_data(dataset)
    config.test_cfg.update(type='BenchmarksLoop', benchmarks=args.benchmarks, limit=args.limit)

    runner = _TestRunner.from_cfg(config)
    runner.register_hook(MergeAdaptersHook())
    if args.out or args.show_dir or args.show:
        wait_time = args.wait_time if args.show else None
        runner.register_hook(SavePredictionsHook(args.out, args.show_dir, wait_time))
    runner.test()
