"""From a model file to a segmentor that is ready to predict."""

from collections.abc import Mapping
from pathlib import Path

import torch
from mmengine.config import Config
from mmseg.registry import MODELS

from hyro_mmseg.checkpoints.model_file import ModelFile, load_from_model_file
from hyro_mmseg.engine.loading import load_weights
from hyro_mmseg.errors import InputError, blaming_config_of, reason
from hyro_mmseg.models import OpenVocabSegmentor


def usable_device(device: str | torch.device | None) -> torch.device:
    """``device``, once it is known to work; by default CUDA if there is one."""
    if device is None:
        return torch.device('cuda' if torch.cuda.is_available() else 'cpu')
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InputError(f'The device {device} cannot be used: {reason(error)}.') from error


@torch.inference_mode(False)  # Weights made in that mode could not be watched for changes.
def load_model(
    file: ModelFile, path: Path, device: str | torch.device | None, cfg_options: Mapping
) -> OpenVocabSegmentor:
    """The file's model in eval mode, with any adapters merged."""
    device = usable_device(device)
    if stray := [
        key for key in cfg_options if key.split('.')[0] not in ('model', 'custom_imports')
    ]:
        raise InputError(f'The option {stray[0]} would do nothing here. Is it model.{stray[0]}?')
    config = Config({'model': {**file.model, 'train_cfg': None}})
    with blaming_config_of(str(path)):
        config.merge_from_dict(dict(cfg_options))
        model = MODELS.build(config.model)
    load_weights(model, load_from_model_file(str(path)), str(path))
    model.to(device).eval().backbone.merge_adapters()
    return model
