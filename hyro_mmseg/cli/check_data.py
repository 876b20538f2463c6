"""Report what a data set holds and every bad file in it, and draw a contact sheet."""

import argparse
from pathlib import Path

from hyro_mmseg.apis import DataReport
from hyro_mmseg.cli import data_options
from hyro_mmseg.datasets import BENCHMARKS, open_source
from hyro_mmseg.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--benchmark', choices=list(BENCHMARKS), help='in place of your own data')
    parser.add_argument('--split', choices=['train', 'val'], default='val', help='of the benchmark')
    parser.add_argument(
        '--out', default='work_dirs/check_data', metavar='DIR', help='for the contact sheet'
    )
    data_options.add_data_arguments(parser)


def run(args: argparse.Namespace) -> None:
    own = data_options.own_data(args) or {}
    report = DataReport(open_source(args.benchmark, args.split, args.data_root or 'data', **own))
    print(report)
    if report.good:
        path = Path(args.out, 'contact_sheet.png')
        path.parent.mkdir(parents=True, exist_ok=True)
        report.contact_sheet().save(path)
        print(f'Contact sheet: {path}')
    if report.problems:
        raise InputError(f'Bad files: {len(report.problems)}. They are listed above.')
