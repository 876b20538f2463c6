"""What ``tests.processes`` runs. The fork server imports this once, for all its children."""

import gc
import io
import json
import os
import resource
import signal
import sys
import threading
import warnings
from contextlib import redirect_stderr
from pathlib import Path

import hyro_mmseg

# isort: split
import torch
from matplotlib.backends import backend_agg  # noqa: F401
from matplotlib.figure import Figure  # noqa: F401
from mmengine.config import config
from mmengine.hooks import Hook
from mmengine.runner import runner
from mmseg.registry import HOOKS, MODELS

from hyro_mmseg.cli import main
from hyro_mmseg.models.backbones.clip import _tokenizer


def kill(*_):
    os.kill(os.getpid(), signal.SIGKILL)


@MODELS.register_module()
class Float64Segmentor(hyro_mmseg.OpenVocabSegmentor):
    """In float32, weights that differ by rounding can put a ReLU's input on either side of 0."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.double()


@HOOKS.register_module()
class MishapHook(Hook):
    """After ``steps`` steps of this process, have something happen to it and to nothing else."""

    def __init__(self, mishap, steps, amount=0):
        self.mishap, self.steps, self.amount = mishap, steps, amount

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if self.steps == 0:
            getattr(self, self.mishap)(runner)
        elif self.steps == -1 and self.mishap == 'kill_after_delay':
            kill()  # However fast the machine, the run does not end first.
        self.steps -= 1

    def kill_after_delay(self, runner):
        threading.Timer(self.amount, kill).start()

    def fill_disk(self, runner):
        resource.setrlimit(resource.RLIMIT_FSIZE, (self.amount, self.amount))

    def kill_in_write(self, runner):
        signal.signal(signal.SIGXFSZ, kill)
        self.fill_disk(runner)

    def kill_before_file_operation(self, runner):
        """A save renames the checkpoint (0) and the marker (1), and removes an older one (2)."""
        countdown = iter(range(self.amount, -1, -1))

        def watch(event, arguments):
            changes = event == 'os.rename' or (
                event == 'os.remove' and os.path.exists(arguments[0])
            )
            if changes and str(arguments[0]).startswith(runner.work_dir) and not next(countdown):
                kill()

        sys.addaudithook(watch)

    def sigterm(self, runner):
        if runner.rank == self.amount:
            os.killpg(os.getpid(), signal.SIGTERM)  # as schedulers do: the workers get it too


def run_commands(commands, report, environment, memory):
    gc.freeze()  # MMEngine collects garbage for each data set, and need not visit the libraries.
    os.setsid()
    warnings.simplefilter('ignore')
    os.environ.update(environment)
    log = os.open(f'{report}.log', os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    if memory:
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    outcomes = []
    for command in commands:
        with redirect_stderr(io.StringIO()) as errors:
            status = main(command)
        outcomes.append((status, errors.getvalue()))
    Path(report).write_text(json.dumps(outcomes))


# Formatting the config and asking the compiler for its version take longer than a tiny run.
config.FormatCode = lambda text, **_: (text, False)
runner.collect_env = dict
_tokenizer()
torch.optim.SGD([torch.zeros(1)])  # The first optimiser imports much of torch.
