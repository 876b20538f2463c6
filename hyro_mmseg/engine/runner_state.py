"""Questions about a runner that MMEngine leaves to each hook."""

from typing import Any

from mmengine.model import BaseTTAModel, is_model_wrapper
from mmengine.optim import OptimWrapper, OptimWrapperDict
from mmengine.runner import Runner


def model_of(runner: Runner) -> Any:
    """The model, from inside any wrapper for distributed runs or test-time augmentation."""
    model = runner.model
    while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
        model = model.module
    return model


def optim_wrappers_of(runner: Runner) -> list[OptimWrapper]:
    wrapper = runner.optim_wrapper
    return list(wrapper.values()) if isinstance(wrapper, OptimWrapperDict) else [wrapper]


def between_updates(runner: Runner) -> bool:
    """Whether no gradient is waiting, which ``accumulative_counts`` has it do across steps."""
    return all(wrapper.should_update() for wrapper in optim_wrappers_of(runner))
