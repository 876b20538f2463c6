"""Writing a test run's predictions to disk."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS
from mmseg.structures import SegDataSample

from hyro_mmseg import atomic
from hyro_mmseg._photos import read_image
from hyro_mmseg._prediction import Prediction, save_labels
from hyro_mmseg._rasters import open_raster
from hyro_mmseg._rasters.detection import is_raster
from hyro_mmseg.engine.dataset_classes import vocabulary_of
from hyro_mmseg.vocabulary import IGNORE_INDEX


@HOOKS.register_module()
class SavePredictionsHook(Hook):
    """Write each test image's result as ``<folder>/<benchmark>/<name>.png``.

    Args:
        out_dir: The folder for label maps.
        show_dir: The folder for overlays.
        wait_time: Also show each overlay in a window for this many seconds; 0 waits for a key.
    """

    def __init__(
        self,
        out_dir: str | None = None,
        show_dir: str | None = None,
        wait_time: float | None = None,
    ) -> None:
        self.out_dir, self.show_dir, self.wait_time = out_dir, show_dir, wait_time

    def after_test_iter(
        self,
        runner: Runner,
        batch_idx: int,
        data_batch: Any = None,
        outputs: Sequence[SegDataSample] | None = None,
    ) -> None:
        for sample in outputs or ():
            labels = sample.pred_sem_seg.data[0].cpu().numpy()
            stem = sample.get('img_name', Path(sample.img_path).stem)
            name = Path(getattr(runner.test_loop, 'current', ''), f'{stem}.png')
            vocabulary = sample.get('vocabulary') or vocabulary_of(runner.test_dataloader.dataset)
            photo, bands = None, sample.get('bands', ())
            if bands or is_raster(sample.img_path):
                with open_raster(sample.img_path, bands) as raster:
                    photo, has_data = raster.read()
                labels = np.where(has_data, labels, IGNORE_INDEX)
            if self.out_dir:
                with atomic.writing(self.out_dir / name) as draft:
                    save_labels(labels, len(vocabulary), draft)
            if self.show_dir or self.wait_time is not None:
                if photo is None:
                    photo = read_image(sample.img_path, upright=not sample.get('as_stored'))
                self._show(Prediction(labels, None, photo, vocabulary), name, runner)

    def _show(self, prediction: Prediction, name: Path, runner: Runner) -> None:
        overlay = prediction.overlay()
        if self.show_dir:
            with atomic.writing(self.show_dir / name) as draft:
                overlay.save(draft)
        if self.wait_time is not None:
            runner.visualizer.show(np.asarray(overlay), wait_time=self.wait_time)
