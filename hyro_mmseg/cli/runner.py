"""The runner of the commands."""

import os
from collections.abc import Callable
from typing import Any

from mmengine.runner import Runner

from hyro_mmseg.engine.loading import load_weights, read_checkpoint
from hyro_mmseg.engine.runner_state import model_of
from hyro_mmseg.errors import InputError, blaming, blaming_config_of

_LAUNCHERS = {'pytorch': ('RANK', 'torchrun'), 'slurm': ('SLURM_PROCID', 'srun')}


def _building(part: str, method: str) -> Callable:
    def build(self: 'CommandRunner', *args: Any, **kwargs: Any) -> Any:
        with blaming_config_of(part):
            return getattr(super(CommandRunner, self), method)(*args, **kwargs)

    return build


class CommandRunner(Runner):
    """MMEngine's runner, where a wrong setting or checkpoint is an ``InputError``."""

    build_model = _building('the model', 'build_model')
    build_optim_wrapper = _building('the optimiser', 'build_optim_wrapper')
    build_param_scheduler = _building('the schedule', 'build_param_scheduler')
    build_train_loop = _building('training or its data', 'build_train_loop')
    build_val_loop = _building('validation or its data', 'build_val_loop')
    build_test_loop = _building('the test or its data', 'build_test_loop')
    register_hooks = _building('a hook', 'register_hooks')

    def setup_env(self, env_cfg: dict) -> None:
        variable, program = _LAUNCHERS.get(self.launcher, (None, None))
        if variable and variable not in os.environ:
            raise InputError(
                f'--launcher {self.launcher} is for processes that {program} has started, and '
                f'{variable} is not set. Use the scripts in tools/, or leave the flag out.'
            )
        super().setup_env(env_cfg)

    def load_checkpoint(self, filename: str, map_location: Any = 'cpu', **kwargs: Any) -> dict:
        checkpoint = read_checkpoint(filename, map_location)
        self.call_hook('after_load_checkpoint', checkpoint=checkpoint)
        load_weights(model_of(self), checkpoint, filename, **kwargs)
        self._has_loaded = True
        self.logger.info(f'Load checkpoint from {filename}')
        return checkpoint

    def resume(self, filename: str, **kwargs: Any) -> None:
        remedy = 'Use the config that it was saved with, or take its weights alone with load_from.'
        with blaming(f'This run cannot go on from {filename}', remedy):
            super().resume(filename, **kwargs)
