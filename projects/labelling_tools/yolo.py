"""Load our YOLO folder with Ultralytics' own loader, and train on it for one epoch.

Usage: ``python -m projects.labelling_tools.yolo``, where ``ultralytics`` is installed.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib import font_manager

from hyro_mmseg import Prediction, save_predictions
from projects.labelling_tools.scenes import write_scenes

_LEAST_IOU = 0.95


def stay_offline(folder: Path) -> None:
    """Call this before Ultralytics is imported. Even offline it would fetch two missing fonts."""
    os.environ.update(YOLO_OFFLINE='true', YOLO_AUTOINSTALL='false', YOLO_CONFIG_DIR=str(folder))
    os.environ['YOLO_VERBOSE'] = 'false'
    (folder / 'Ultralytics').mkdir(parents=True)
    for name in ('Arial.ttf', 'Arial.Unicode.ttf'):
        shutil.copyfile(font_manager.findfont('DejaVu Sans'), folder / 'Ultralytics' / name)


def check_loader(data_yaml: Path, truths: list[Prediction]) -> None:
    """Compare every object that the loader finds with the one that was written."""
    from ultralytics.data import YOLODataset
    from ultralytics.data.utils import check_det_dataset, polygon2mask

    data = check_det_dataset(str(data_yaml), autodownload=False)
    left = {truth.path.stem: truth for truth in truths if truth.path}
    ious = []
    for split in ('train', 'val'):
        photos = YOLODataset(data[split], data=data, task='segment', augment=False).labels
        print(f'{split}: {len(photos)} photos')
        for photo in photos:
            objects = left.pop(Path(photo['im_file']).stem).objects or []
            names = [data['names'][int(index)] for index in photo['cls'].flat]
            if names != [one.name for one in objects]:
                sys.exit(f'{photo["im_file"]} has other objects: {names}.')
            for one, polygon in zip(objects, photo['segments'], strict=True):
                mask = polygon2mask(photo['shape'], [polygon * photo['shape'][::-1]]).astype(bool)
                ious.append((mask & one.mask).sum() / (mask | one.mask).sum())
    print(f'Classes: {", ".join(data["names"].values())}')
    print(f'{len(ious)} objects, with an IoU of {np.mean(ious):.1%}, and at least {min(ious):.1%}')
    if left or min(ious) < _LEAST_IOU:
        sys.exit(f'Masks differ, or photos are missing: {list(left)}.')


def train(data_yaml: Path, runs: Path) -> None:
    from ultralytics import YOLO

    small = {'epochs': 1, 'imgsz': 64, 'workers': 0, 'device': 'cpu', 'plots': False}
    model = YOLO('yolo11n-seg.yaml')  # from random weights, so nothing is downloaded
    model.train(data=str(data_yaml), project=str(runs), pretrained=False, amp=False, **small)
    print(f'Trained, and validated on {model.metrics.nt_per_class.sum()} objects')


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        truths = write_scenes(work / 'photos')
        save_predictions(truths, work / 'out', 'yolo', root=work / 'photos')
        stay_offline(work / 'settings')
        check_loader(work / 'out' / 'yolo' / 'data.yaml', truths)
        train(work / 'out' / 'yolo' / 'data.yaml', work / 'runs')


if __name__ == '__main__':
    main()
