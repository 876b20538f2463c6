"""What happens as a run starts."""

from collections.abc import Sequence

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from hyro_mmseg.engine.runner_state import model_of
from hyro_mmseg.errors import InputError
from hyro_mmseg.models import OpenVocabSegmentor


@HOOKS.register_module()
class StartupHook(Hook):
    """Log an ``OpenVocabSegmentor``'s weights, trainable counts, learning rates and protocol.

    It also refuses to train against a head that is frozen with its random weights.
    """

    def __init__(self) -> None:
        self._loaded = self._with_base_weights = False

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self._loaded = True
        state = checkpoint.get('state_dict', checkpoint)
        self._with_base_weights = (
            getattr(model_of(runner), 'base_weights', {}).keys() <= state.keys()
        )
        # On resuming, MMEngine would run this entry as Python. It never writes one itself.
        checkpoint.get('meta', {}).pop('config', None)

    def before_train(self, runner: Runner) -> None:
        if not isinstance(model := model_of(runner), OpenVocabSegmentor):
            return
        if 'decode_head' in model.frozen and model.decode_head.state_dict() and not self._loaded:
            raise InputError(
                'This config freezes the head, so it must start from a trained model. '
                'Add --cfg-options load_from=/path/to/checkpoint.pth.'
            )
        self._log_model(runner)
        runner.logger.info(f'Loss: {type(model.decode_head.loss_decode).__name__}')
        for group in runner.optim_wrapper.optimizer.param_groups:
            runner.logger.info(
                f'Optimiser group {group.get("part", "")}: '
                f'{sum(p.numel() for p in group["params"]):,} values, '
                f'learning rate {group.get("initial_lr", group["lr"]):g}, '
                f'weight decay {group.get("weight_decay", 0):g}'
            )

    def before_test(self, runner: Runner) -> None:
        if isinstance(model_of(runner), OpenVocabSegmentor):
            self._log_model(runner)

    def _log_model(self, runner: Runner) -> None:
        model, log = model_of(runner), runner.logger.info
        loaded = 'from the checkpoint above'
        log(f'Base weights: {loaded if self._with_base_weights else model.backbone.source}')
        log(f'Trained weights: {loaded if self._loaded else "none yet"}')
        for name, part in model.named_children():
            if total := sum(p.numel() for p in part.parameters()):
                trainable = sum(p.numel() for p in part.parameters() if p.requires_grad)
                log(f'Trainable in {name}: {trainable:,} of {total:,} values')
        log(f'Test protocol: {model.protocol}')


@HOOKS.register_module()
class NewPartsHook(Hook):
    """Let the named parts of a model keep their initial weights when a checkpoint is loaded."""

    def __init__(self, parts: Sequence[str]) -> None:
        self.parts = parts

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        for part in self.parts:
            runner.logger.info(f'{part} is new, and keeps its initial weights')
            initial = getattr(model_of(runner), part).state_dict(prefix=f'{part}.')
            checkpoint['state_dict'].update(initial)


@HOOKS.register_module()
class MergeAdaptersHook(Hook):
    """Fold adapters into the backbone before testing. The model cannot be trained afterwards."""

    priority = 'LOW'  # after StartupHook has counted them

    def before_test(self, runner: Runner) -> None:
        backbone = getattr(model := model_of(runner), 'backbone', None)
        if isinstance(model, OpenVocabSegmentor):
            model.freeze_for_testing()
        elif backbone is not None and hasattr(backbone, 'merge_adapters'):
            backbone.merge_adapters()
