"""The training loop."""

import warnings
from typing import Any

from mmengine.runner import IterBasedTrainLoop, Runner
from mmseg.registry import LOOPS

from hyro_mmseg.errors import InputError


@LOOPS.register_module()
class TotalBatchTrainLoop(IterBasedTrainLoop):
    """``batch_size`` counts the images of all processes: one recipe for any number of GPUs."""

    def __init__(self, runner: Runner, dataloader: Any, **kwargs: Any) -> None:
        if isinstance(dataloader, dict):
            total, processes = dataloader.get('batch_size', 1), runner.world_size
            if total % processes:
                raise InputError(
                    f'A batch of {total} cannot be shared among {processes} processes. Use a '
                    'number that divides it, or change train_dataloader.batch_size.'
                )
            dataloader = {**dataloader, 'batch_size': total // processes}
        super().__init__(runner, dataloader, **kwargs)

    def run(self) -> Any:
        # After a resume, the message hub still holds the length of the run that was saved.
        if self.iter and self.runner.message_hub.get_info('max_iters') != self.max_iters:
            self._replay_schedule()
        return super().run()

    def _replay_schedule(self) -> None:
        """Fit the schedule to a new ``max_iters``. The saved one would end, at a rate near 0."""
        runner = self.runner
        if not runner.param_schedulers:
            return
        for group in runner.optim_wrapper.param_groups:
            group['lr'] = group['initial_lr']
        runner.param_schedulers = runner.build_param_scheduler(runner.cfg.param_scheduler)
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')  # of steps without an optimiser's step between them
            for _ in range(self.iter):
                for scheduler in runner.param_schedulers:
                    scheduler.step()
        runner.logger.info(f'The learning rate now follows a run of {self.max_iters:,} steps')
