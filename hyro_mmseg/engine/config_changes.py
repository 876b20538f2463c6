"""Resuming with a config that differs from the one in the checkpoint."""

import ast
import warnings
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from hyro_mmseg.engine.runner_state import model_of
from hyro_mmseg.errors import InputError, first_few
from hyro_mmseg.models.weights import describe_mismatch

_OF_THE_OPTIMISER = ('optim_wrapper', 'param_scheduler', 'auto_scale_lr', 'train_cfg.max_epochs')
_OF_TRAINING = ('model', 'train_dataloader', 'train_cfg', 'randomness', *_OF_THE_OPTIMISER)
_FIXED = ('optim_wrapper.optimizer.type', 'randomness.seed')
_UNSET = 'unset'


class ConfigChangesHook(Hook):
    """On resuming, log each changed setting and have it take effect, or refuse it by name.

    MMEngine would keep the checkpoint's learning rate, weight decay and schedule without a word.
    """

    priority = 'HIGHEST'

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        meta = checkpoint.get('meta', {})
        training = not isinstance(runner._train_loop, dict | None)
        if not (training and runner._resume and meta.get('cfg') and 'iter' in meta):
            return
        before, now = settings_in(meta['cfg']), settings_in(runner.cfg.pretty_text)
        changes = {
            key: f'{key} from {before.get(key, _UNSET)} to {now.get(key, _UNSET)}'
            for key in sorted(before.keys() | now.keys())
            if key.startswith(_OF_TRAINING) and before.get(key) != now.get(key)
        }
        if not changes:
            return
        if fault := _fault(runner, checkpoint, changes):
            raise InputError(
                f'A resumed run cannot change {fault}. Undo that, or start a new run from these '
                'weights with --cfg-options load_from=CHECKPOINT.'
            )
        for change in changes.values():
            runner.logger.warning(f'Changed since the checkpoint, and now in effect: {change}')
        if any(key.startswith(_OF_THE_OPTIMISER) for key in changes):
            _use_configured_optimiser(runner, checkpoint)


def settings_in(config_text: str) -> dict[str, str]:
    """Read a dumped config without running it, as the text of each value by its dotted key."""
    settings: dict[str, str] = {}

    def visit(key: str, node: ast.expr) -> None:
        children: list[tuple[Any, ast.expr]] = []
        if isinstance(node, ast.Call):
            children = [(keyword.arg, keyword.value) for keyword in node.keywords]
            for argument in node.args:  # dict({'a key': ...})
                visit(key, argument)
        elif isinstance(node, ast.Dict):
            keys = (ast.unparse(name or node).strip("'") for name in node.keys)
            children = list(zip(keys, node.values, strict=True))
        elif isinstance(node, ast.List | ast.Tuple):
            children = list(enumerate(node.elts))
        elif (text := ast.unparse(node)) != 'None':
            settings[key] = text
        for name, child in children:
            visit(f'{key}.{name}', child)

    for statement in ast.parse(config_text).body:
        if isinstance(statement, ast.Assign):
            visit(ast.unparse(statement.targets[0]), statement.value)
    return settings


def _fault(runner: Runner, checkpoint: dict, changes: dict[str, str]) -> str:
    """The changes that the saved state does not fit, or ''."""
    if runner._randomness_cfg.get('seed') in (None, checkpoint['meta'].get('seed')):
        changes = {key: change for key, change in changes.items() if key != 'randomness.seed'}
    if fixed := [changes[key] for key in _FIXED if key in changes]:
        return first_few(fixed)
    if of_model := [change for key, change in changes.items() if key.startswith('model')]:
        model = model_of(runner)
        saved = {k: v for k, v in checkpoint['state_dict'].items() if hasattr(v, 'shape')}
        optional = [*getattr(model, 'base_weights', ()), *getattr(model, 'optional_keys', ())]
        if describe_mismatch(model.state_dict(), saved, optional):
            return f'{first_few(of_model)}, since the saved weights no longer fit'
    if _group_sizes(checkpoint.get('optimizer')) not in (
        None,
        _group_sizes(runner.optim_wrapper.state_dict()),
    ):
        return f'{first_few(changes.values())}, since the optimiser has other parameter groups'
    return ''


def _group_sizes(state: dict | None) -> list[int] | None:
    groups = (state or {}).get('param_groups')
    return groups and [len(group['params']) for group in groups]


def _use_configured_optimiser(runner: Runner, checkpoint: dict) -> None:
    """Keep the saved moments, with the config's settings and its schedule moved to this step."""
    if 'param_groups' not in checkpoint.get('optimizer', {'param_groups': None}):
        raise InputError('A resumed run with several optimisers cannot change their settings.')
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')  # of steps without an optimiser's step between them
        for scheduler in runner.param_schedulers or ():
            for _ in range(checkpoint['meta']['epoch' if scheduler.by_epoch else 'iter']):
                scheduler.step()
    checkpoint.pop('param_schedulers', None)
    if saved := checkpoint.get('optimizer'):
        fresh = runner.optim_wrapper.state_dict()
        saved.pop('base_param_settings', None)
        saved.update({k: fresh[k] for k in ('param_groups', 'base_param_settings') if k in fresh})
