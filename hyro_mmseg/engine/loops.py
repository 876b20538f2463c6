"""The training loop."""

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
