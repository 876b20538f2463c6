"""The flags for video, which ``predict`` and ``test`` share."""

import argparse

from hyro_mmseg.video.labelling import SMOOTHING


def add_video_arguments(parser: argparse.ArgumentParser, meaning: str) -> argparse._ArgumentGroup:
    group = parser.add_argument_group('video')
    group.add_argument('--video', action='store_true', help=meaning)
    group.add_argument(
        '--every', type=int, default=1, metavar='N', help='run the model on every Nth frame only'
    )
    group.add_argument(
        '--smoothing',
        type=float,
        default=SMOOTHING,
        metavar='SHARE',
        help=f'the weight of a neighbouring frame; {SMOOTHING} by default, 0 for none',
    )
    return group
