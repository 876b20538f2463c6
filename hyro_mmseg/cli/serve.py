"""Serve a page on which to drop a photo and type words."""

import argparse

from hyro_mmseg.cli import config_options
from hyro_mmseg.errors import InputError, needing_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--host', default='127.0.0.1', help='by default this machine alone; 0.0.0.0 lets others in'
    )
    parser.add_argument('--port', type=int, help='by default the first free one from 7860')
    config_options.add_literal(parser)
    config_options.add_model_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if args.port is not None and not 0 < args.port < 2**16:
        raise InputError(f'--port goes from 1 to 65535, and {args.port} does not.')
    with needing_extra('web', 'The page'):
        from hyro_mmseg.web.server import serving

    with serving(config_options.open_predictor(args), args.host, args.port) as page:
        print(f'Open {page.local_url} in a browser. Ctrl-C stops the server.', flush=True)
        page.block_thread()
