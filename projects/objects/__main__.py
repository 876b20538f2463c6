"""Measure objects and clicks, or train the ranker or the network that finds skin."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from hyro_mmseg import InputError
from hyro_mmseg.cli import config_options, flags
from hyro_mmseg.inference.objects.ranking import RANKER
from hyro_mmseg.inference.objects.skin import SKIN_MODEL
from projects.objects import hard_cases, measures, products
from projects.objects.cache import use_cache
from projects.objects.data import Split
from projects.objects.fitting import fit
from projects.objects.skin import fit_skin

_ON_A_BENCHMARK = {'scores': measures.scores, 'clicks': measures.clicks, 'speed': measures.speed}
_TRAININGS = {'fit': (fit, RANKER), 'fit-skin': (fit_skin, SKIN_MODEL)}
_HARD_CASES = {
    'heads': hard_cases.heads,
    'clothes': hard_cases.clothes,
    'buildings': hard_cases.buildings,
    'products': products.cutouts,
}


def _run(args: argparse.Namespace) -> None:
    predictor = config_options.open_predictor(args)
    if args.cache:
        if args.task == 'speed':
            raise InputError('speed would time the cache. Leave --cache out.')
        use_cache(predictor, args.cache)
    if args.task in _TRAININGS:
        train, shipped = _TRAININGS[args.task]
        train(predictor, args.data_root, args.out or shipped)
        return
    if args.task in _HARD_CASES:
        figures = _HARD_CASES[args.task](predictor, args.data_root, args.split, args.every)
    else:
        split = Split(args.benchmark, args.split, str(args.data_root))
        figures = _ON_A_BENCHMARK[args.task](predictor, split, split.pairs[:: args.every])
    for name, value in figures.items():
        print(f'{name}: {value:.2f}')


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser('python -m projects.objects', description=__doc__)
    parser.add_argument('task', choices=[*_ON_A_BENCHMARK, *_HARD_CASES, *_TRAININGS])
    parser.add_argument('--data-root', type=Path, default='data', metavar='DIR')
    parser.add_argument('--benchmark', default='voc20b')
    parser.add_argument('--split', default='val')
    parser.add_argument('--every', type=int, default=1, metavar='N', help='take every Nth photo')
    parser.add_argument('--cache', type=Path, metavar='DIR', help="keep the encoders' outputs here")
    parser.add_argument('--out', type=Path, help='where a fit goes, if not over the shipped file')
    flags.add_model(parser)
    flags.add_sam(parser)
    try:
        _run(parser.parse_args(argv))
    except InputError as error:
        print(f'error: {error}', file=sys.stderr)
        return 1
    return 0


if __name__ == '__main__':
    sys.exit(main())
