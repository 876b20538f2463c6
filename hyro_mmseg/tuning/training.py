"""Training a ``TunedClasses`` on examples, in MMEngine's runner."""

import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.optim import OptimWrapper
from mmengine.runner import Runner
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, TensorDataset, WeightedRandomSampler
from tqdm import tqdm

from hyro_mmseg.models.segmentors.tuned import TunedClasses
from hyro_mmseg.tuning.examples import Examples
from hyro_mmseg.vocabulary import Vocabulary

_PIXELS_A_STEP = 1024
_CLASS_BALANCE = 0.5  # A pixel is drawn by its class's area to the power of minus this.
_LEAST_AREA = 0.004  # of one photo. A class of a few stray pixels counts as this large.
_PENALTY = 1e-4  # on half the squared weights, which keeps the model near the untuned one
_RATES = {'transform': 1e-3, 'tap_weight': 0.3, 'bias': 0.01}


class _Learner(BaseModel):
    def __init__(self, tuned: TunedClasses) -> None:
        super().__init__()
        self.tuned = tuned

    def forward(self, patches: Tensor, logits: Tensor, labels: Tensor, mode: str) -> dict:
        weights = self.tuned.weights()
        logits = self.tuned.base_weight * logits + self.tuned.corrections(patches.float(), weights)
        return {'loss': F.cross_entropy(logits, labels) + _PENALTY * weights.square().sum() / 2}


class _ProgressHook(Hook):
    def __init__(self, bar: tqdm) -> None:
        self._bar = bar

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        self._bar.update()


class _QuietRunner(Runner):
    def _log_env(self, env_cfg: dict) -> None:
        """Nobody reads this log, and describing the machine takes longer than the training."""

    def setup_env(self, env_cfg: dict) -> None:
        """Leave the caller's threads and start method as they are."""
        self._timestamp, self._rank, self._world_size = 'tune', 0, 1

    def set_randomness(self, *args: Any, **kwargs: Any) -> None:
        """Leave the caller's generators as they are. The sampler has its own."""
        self._seed, self._deterministic = 0, False

    def wrap_model(self, model_wrapper_cfg: Any, model: BaseModel) -> BaseModel:
        """Stay on the CPU, where the examples are."""
        return model


def train(
    examples: Examples, vocabulary: Vocabulary, text: Tensor, steps: int, bar: tqdm
) -> TunedClasses:
    """Tune the classes that the examples show. ``text`` has the prompts' necked embeddings."""
    shown, labels = examples.labels.unique(return_inverse=True)
    width, total = text.shape[1], examples.patches.shape[1]
    tuned = TunedClasses(
        [vocabulary.names[index] for index in shown.tolist()],
        [vocabulary.prompts_of(index) for index in shown.tolist()],
        [total - width, width] if total > width else [width],
    )
    sums = torch.zeros(len(vocabulary), width)
    sums.index_add_(0, torch.tensor(vocabulary.votes), F.normalize(text.float().cpu(), dim=1))
    of_classes = F.normalize(sums[shown], dim=1)
    # Raw embeddings all point alike, and would all be moved alike.
    tuned.text.copy_(F.normalize(of_classes - of_classes.mean(0), dim=1))
    tuned.centre.copy_(examples.patches.mean(0, dtype=torch.float32))

    class_areas = labels.bincount(examples.areas).clamp(min=_LEAST_AREA)
    chances = examples.areas * class_areas[labels] ** -_CLASS_BALANCE
    generator = torch.Generator().manual_seed(0)
    pixels = WeightedRandomSampler(chances, steps * _PIXELS_A_STEP, generator=generator)
    loader = DataLoader(
        TensorDataset(examples.patches, examples.logits[:, shown], labels),
        batch_size=None,
        sampler=BatchSampler(pixels, _PIXELS_A_STEP, drop_last=False),
        generator=generator,
    )
    groups = [
        {'params': [p for name, p in tuned.named_parameters() if name.startswith(part)], 'lr': rate}
        for part, rate in _RATES.items()
    ]
    unused = ('timer', 'logger', 'checkpoint', 'sampler_seed', 'runtime_info')
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, torch.enable_grad():
        _QuietRunner(
            _Learner(tuned),
            folder,
            train_dataloader=loader,
            train_cfg={'by_epoch': False, 'max_iters': steps},
            optim_wrapper=OptimWrapper(torch.optim.Adam(groups)),
            param_scheduler={'type': 'CosineAnnealingLR', 'by_epoch': False},
            default_hooks=dict.fromkeys(unused),
            custom_hooks=[_ProgressHook(bar)],
            default_scope=None,
            log_level='ERROR',
            experiment_name=Path(folder).name,
        ).train()
    return tuned.requires_grad_(False)
