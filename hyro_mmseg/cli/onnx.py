"""Write a model and some classes as an ONNX file, which runs without PyTorch."""

import argparse

from hyro_mmseg.cli import config_options
from hyro_mmseg.cli.predict import add_class_arguments, checked_classes
from hyro_mmseg.deploy.onnx_file import check_destination, export_onnx


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('model', help='hyro-siglip2, hyro-mini, starter, hyro-b16, or a model file')
    add_class_arguments(parser)
    parser.add_argument('--out', required=True, metavar='FILE', help='the .onnx file to write')
    parser.add_argument(
        '--int8', action='store_true', help='smaller and faster; some labels differ'
    )
    config_options.add_literal(parser)
    config_options.add_cfg_options(parser)
    parser.set_defaults(device='cpu', precision=None)


def run(args: argparse.Namespace) -> None:
    classes, out = checked_classes(args), check_destination(args.out)
    predictor = config_options.open_predictor(args)
    export_onnx(
        predictor,
        out,
        classes,
        background=args.background,
        templates=args.templates,
        int8=args.int8,
    )
    print(f'Wrote {out}, {out.stat().st_size / 1e6:.1f} MB.')
