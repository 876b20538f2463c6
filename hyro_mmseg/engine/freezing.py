"""Training only some parts of any model."""

import gc
from collections.abc import Sequence
from typing import Any

from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner
from mmseg.registry import HOOKS
from torch import nn

from hyro_mmseg import compat
from hyro_mmseg.engine.runner_state import model_of
from hyro_mmseg.errors import InputError


@HOOKS.register_module()
class FreezeHook(Hook):
    """Freeze all but the named parts. The rest runs as in testing, so BatchNorm stands still too.

    Args:
        trainable: Names of modules, such as ``'neck'``, ``['neck', 'decode_head']`` or
            ``'neck.1'``. ``None`` freezes nothing.
    """

    priority = 'VERY_HIGH'  # before any hook counts or copies the trainable weights

    def __init__(self, trainable: str | Sequence[str] | None = None) -> None:
        self.trainable = [trainable] if isinstance(trainable, str) else trainable
        self._frozen: list[nn.Module] = []

    def before_run(self, runner: Runner) -> None:
        if self.trainable is None:
            return
        model = model_of(runner)
        kept = {module for name in self.trainable for module in _part(model, name).modules()}
        for module in set(model.modules()) - kept:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
        self._frozen = [module for module in model.modules() if kept.isdisjoint(module.modules())]

        count = sum(p.numel() for p in model.parameters() if p.requires_grad)
        if not count:
            raise InputError(f'FreezeHook: trainable={self.trainable} leaves nothing to train.')
        runner.logger.info(f'Frozen, except for {count:,} values in {", ".join(self.trainable)}')
        if is_model_wrapper(runner.model):
            # The wrapper was made before any hook ran, and would wait for the frozen gradients.
            runner.model = model
            gc.collect()
            with compat.for_our_runs():
                runner.model = runner.wrap_model(runner.cfg.get('model_wrapper_cfg'), model)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        for module in self._frozen:  # The loop has just called model.train().
            module.training = False


def _part(model: nn.Module, name: str) -> nn.Module:
    parts = dict(model.named_modules())
    if name not in parts:
        known = ', '.join(child for child, _ in model.named_children())
        raise InputError(f'FreezeHook: the model has no part {name!r}. It has {known}.')
    return parts[name]
