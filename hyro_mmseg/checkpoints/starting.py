"""Training a model file by a config's recipe."""

from pathlib import Path

from mmengine.config import Config

from hyro_mmseg.checkpoints.model_file import ModelFile, plain
from hyro_mmseg.errors import InputError


def start_from(config: Config, path: Path) -> list[str]:
    """Put a file's model into the config, and return the names of the parts that it lacks.

    The config still says what is trained and how, and may add necks. Register a
    ``NewPartsHook`` with the returned names, so that those keep their initial weights.
    """
    file, recipe = ModelFile.read(path), config.model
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
    return new_parts
