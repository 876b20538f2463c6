"""The same tuning, training and scoring for every row."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial

import torch
from mmengine.runner import set_random_seed

from hyro_mmseg import InputError, PairedBackbone
from hyro_mmseg.datasets import open_source
from projects.ablations.grid import Row
from projects.ablations.photos import Photos, crops_of, views_of
from projects.ablations.results import Result, mean_iou
from projects.ablations.trial import Trial

BENCHMARKS = ('coco-stuff', 'ade150', 'voc20')
_HELD_OUT_EVERY = 4


@dataclass(frozen=True)
class Settings:
    """The command's flags of the same names."""

    image_model: str
    text_model: str
    image_size: int
    label_size: int | None
    limit: int
    crops: int
    steps: int
    batch_size: int
    rates: Sequence[float]
    seeds: int


class Experiment:
    """Holds the photos and their frozen features on ``device``, and runs rows on them."""

    def __init__(self, settings: Settings, data_root: str, device: torch.device) -> None:
        def first(benchmark: str, split: str) -> range:
            source = open_source(benchmark, split, data_root).require_complete()
            return range(min(len(source.pairs), settings.limit))

        train, val = first('coco-stuff', 'train'), {name: first(name, 'val') for name in BENCHMARKS}
        if len(train) < 2:
            raise InputError(f'Tuning needs at least 2 COCO train photos from {data_root}.')
        held_out = train[::_HELD_OUT_EVERY]
        rest = [index for index in train if index not in held_out]

        self.settings, self.device = settings, device
        self._towers = {
            'image_model': settings.image_model,
            'text_model': settings.text_model,
            'image_size': settings.image_size,
            'taps': (),
        }
        towers = PairedBackbone(**self._towers).to(device)  # type: ignore[arg-type]
        set_random_seed(0)  # of the crops, so that rows run apart see the same ones
        self.train = crops_of(towers, data_root, train, settings.crops)
        self.tune = crops_of(towers, data_root, rest, settings.crops)
        views = partial(views_of, towers, data_root, label_size=settings.label_size)
        self.held_out = views('coco-stuff', 'train', held_out)
        self.val = {name: views(name, 'val', indices) for name, indices in val.items()}

    def run(self, name: str) -> Iterator[Result]:
        """Choose a row's learning rate, then give its result anew after each seed."""
        row = Row.read(name, width=self.train.text.shape[1])
        held_out = []
        for rate in self.settings.rates:
            trial = self._fit(row, self.tune, rate, seed=0)
            held_out.append(float(mean_iou(trial.count(self.held_out).sum(0))))
            print(f'{name}: {held_out[-1]:.1f} mIoU held out at rate {rate:g}', flush=True)

        seen = {key: seen_names(self.train, photos.names) for key, photos in self.val.items()}
        result = Result(asdict(self.settings), trial.size, held_out, seen)
        for seed in range(self.settings.seeds):
            trial = self._fit(row, self.train, result.rate, seed)
            for key, photos in self.val.items():
                result.counts.setdefault(key, []).append(trial.count(photos).tolist())
            print(f'{name}: scored seed {seed} at rate {result.rate:g}', flush=True)
            yield result

    def _fit(self, row: Row, crops: Photos, rate: float, seed: int) -> Trial:
        trial = Trial(row, self._towers).to(self.device)
        return trial.fit(crops, rate, self.settings.steps, self.settings.batch_size, seed)


def seen_names(crops: Photos, names: Sequence[str]) -> list[bool]:
    """Whether each name labels a training patch. COCO's ``sky-other`` counts as ``sky`` too."""
    ids = set(torch.stack(list(crops.labels)).unique().tolist())
    shown = {name for index, name in enumerate(crops.names) if index in ids}
    shown |= {re.sub('-(other|stuff)$', '', name) for name in shown}
    return [name in shown for name in names]
