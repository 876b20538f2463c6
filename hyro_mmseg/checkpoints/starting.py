"""Training a model file by a config's recipe."""

from pathlib import Path

from mmengine.config import Config

from hyro_mmseg.checkpoints.model_file import ModelFile, plain
from hyro_mmseg.datasets.configs import training_prompts
from hyro_mmseg.errors import InputError


def start_from(config: Config, path: Path) -> list[str]:
    """Put a file's model into the config, and return the names of the parts that it lacks.

    The config still says what is trained and how, and may add necks. Register a
    ``NewPartsHook`` with the returned names, so that those keep their initial weights.
    """
    file, recipe = ModelFile.read(path), config.model
    if 'backbone' not in recipe or 'teacher' in recipe:
        raise InputError(f'To distil from a start, use --cfg-options model.start={path}.')
    if file.model.get('tuned'):
        raise InputError(
            f'{path} comes from `hyro tune`, and training would outdate what it learned there. '
            'Start from the model that it was tuned from, or run `hyro tune` on it again.'
        )
    model = {**file.model, 'frozen': list(recipe.get('frozen', ()))}
    for key in ('train_cfg', 'auxiliary_head', 'ignore_index', 'vocabulary', 'prompts'):
        model.pop(key, None)
        if key in recipe:
            model[key] = recipe[key]
    new_parts = [part for part in ('neck', 'text_neck') if recipe.get(part) and not model.get(part)]
    model.update({part: recipe[part] for part in new_parts})

    wanted, present = (
        plain([source['backbone'].get(key) for key in ('image_adapter', 'text_adapter')])
        for source in (recipe, model)
    )
    if any(wanted) and wanted != present:
        raise InputError(
            f'The config trains adapters, and {path} has {"others" if any(present) else "none"}. '
            'Use the config that it was trained with, or one with necks.'
        )
    if any(present) and not any(wanted):
        model['frozen'].append('backbone')  # The config has no learning rate meant for them.
    config.model, config.load_from = model, str(path)
    trust_training_words(config, path)
    return new_parts


def trust_training_words(config: Config, path: Path) -> None:
    """Stop a model from falling back on its encoders for the words that the config now teaches it.

    :func:`start_from` calls this. Call it again after a change to the config's training data.
    """
    if blend := config.model.get('zero_shot'):
        before = ModelFile.read(path).model.get('zero_shot', {}).get('tuned_on', ())
        blend['tuned_on'] = sorted({*before, *(training_prompts(config) or ())})
