"""Choose the main config's last block, its necks' rate and their loss, on train photos.

The necks are trained in front of a cosine on three quarters of the photos, and the other quarter's
patches are scored. Each quarter is held out in turn.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from mmengine.registry import init_default_scope

from hyro_mmseg.io.datasets.opening import open_source
from projects.ablations.grid import Row
from projects.ablations.photos import Photos, load_crops
from projects.ablations.results import mean_iou
from projects.ablations.trial import Trial
from projects.paper.stored import StoredCLIP

_IN_BATCHES = dict(rate=1e-3, steps=40, batch_size=12, stride=3)
_ONE_PHOTO_A_STEP = dict(rate=2e-4, steps=200, batch_size=1, stride=2)
_BLOCKS = 'catseg', 'naclip', 'clearclip', dict(type='SCCLIPBlock', sharpness=3), 'scclip'
_TRIALS: dict[str, list[tuple[Any, dict]]] = {
    'block': [(block, _IN_BATCHES) for block in _BLOCKS],
    'rate': [('clearclip', _ONE_PHOTO_A_STEP | {'rate': rate}) for rate in (2e-4, 1e-3)],
    'loss': [('clearclip', _ONE_PHOTO_A_STEP | {'absent': absent}) for absent in (4, None)],
}
_FOLDS = 4


def held_out_miou(crops: Photos, **training: Any) -> float:
    def part(chosen: np.ndarray) -> Photos:
        labels = [crops.labels[index] for index in chosen.nonzero()[0].tolist()]
        return replace(crops, dense=crops.dense[chosen], labels=labels)

    row, folds = Row.read('both', crops.text.shape[1]), np.arange(len(crops)) % _FOLDS
    counts = [
        Trial(row, {}).fit(part(folds != fold), seed=0, **training).count(part(folds == fold))
        for fold in range(_FOLDS)
    ]
    return float(mean_iou(np.concatenate(counts).sum(0)))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser('python -m projects.paper.choose', description=__doc__)
    parser.add_argument('what', choices=_TRIALS)
    parser.add_argument('--data-root', default='data', metavar='DIR')
    parser.add_argument('--limit', type=int, default=500, help='the number of photos, at most')
    args = parser.parse_args(argv)
    init_default_scope('mmseg')
    photos = range(len(open_source('coco-stuff', 'train', args.data_root).pairs))[: args.limit]

    for block, training in _TRIALS[args.what]:
        crops = load_crops(StoredCLIP(last_block=block), args.data_root, photos, versions=1)
        print(f'{block}, {training}: {held_out_miou(crops, **training):.1f} mIoU', flush=True)


if __name__ == '__main__':
    main()
