"""From a released checkpoint to a model file."""

from collections.abc import Mapping
from pathlib import Path

import torch
from mmengine.config import Config
from mmseg.registry import MODELS
from torch import Tensor

from hyro_mmseg.checkpoints.model_file import ModelFile, checked_destination, plain
from hyro_mmseg.checkpoints.released_keys import convert_released, rename
from hyro_mmseg.checkpoints.releases import RELEASES
from hyro_mmseg.compat.checkpoint_loading import load_from_local
from hyro_mmseg.compat.config_paths import configs_dir
from hyro_mmseg.datasets.configs import training_prompts
from hyro_mmseg.errors import InputError
from hyro_mmseg.models.weights import describe_mismatch


def convert(released: str | Path, destination: str | Path) -> ModelFile:
    """Write a HyRo or CAT-Seg checkpoint, CLIP included, as a model file."""
    destination = checked_destination(destination)
    checkpoint = load_from_local(released)
    theirs = checkpoint.get('model', checkpoint) if isinstance(checkpoint, Mapping) else {}
    if not isinstance(theirs, Mapping) or not any('.clip_model.' in str(key) for key in theirs):
        raise InputError(
            f'{released} is not a released HyRo or CAT-Seg checkpoint. '
            'For one that was trained here, use `hyro export`.'
        )
    for key, value in theirs.items():
        if not (isinstance(key, str) and isinstance(value, Tensor)):
            raise InputError(f'{released} has {key!r}, which is no named tensor. Fetch it again.')
    name = _recognise(theirs)
    config = Config.fromfile(configs_dir() / 'hyro' / f'{name}.py')
    config.model.backbone.pretrained = None
    with torch.device('meta'):
        expected = MODELS.build({**config.model, '_scope_': 'mmseg'}).state_dict()

    try:
        state = convert_released(theirs)
        mismatch = describe_mismatch(expected, state, names={rename(key): key for key in theirs})
    except InputError as error:
        mismatch = str(error)
    if mismatch:
        raise InputError(f'{released} looks like {name}, but does not fit it: {mismatch}.')
    release = next((release for release in RELEASES.values() if release.config == name), None)
    published = {'title': release.title, 'scores': release.scores} if release else None
    file = ModelFile(
        plain(config.model),
        plain(config.test_pipeline),
        published=published,
        trained_on=training_prompts(config),
    )
    file.write(destination, {key: tensor.float() for key, tensor in state.items()})
    return file


def _recognise(state: Mapping[str, Tensor]) -> str:
    """The name of our config for a released layout."""
    method = 'hyro-adapter' if any('.hyperbolic_attn.' in key for key in state) else 'catseg'
    size = 'l14' if any('.visual.transformer.resblocks.23.' in key for key in state) else 'b16'
    return f'{method}_vit-{size}_coco-stuff'
