"""Write a released HyRo or CAT-Seg checkpoint as a model file."""

import argparse

from hyro_mmseg.checkpoints import convert


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('released', help="the authors' .pth file")
    parser.add_argument('model', help='the .safetensors file to write')


def run(args: argparse.Namespace) -> None:
    file = convert(args.released, args.model)
    layout = f' It has the layout of {file.published["title"]}.' if file.published else ''
    print(f'Wrote {args.model}, CLIP included; every key was accounted for.{layout}')
