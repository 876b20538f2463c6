"""Loading towers and tokenizers through ``transformers``, from a hub name or a folder."""

from pathlib import Path
from typing import Any

import torch

from hyro_mmseg.errors import InputError, first_few, reason
from hyro_mmseg.hub import fetch


def load_tower(name: str, setting: str) -> Any:
    """Load a model in float32, frozen. ``setting`` is the backbone's argument that names it."""
    from transformers import AutoModel

    model, report = _from_pretrained(AutoModel, name, setting, output_loading_info=True)
    if hasattr(model, 'pooler'):
        model.pooler = None  # We never use it, and many files leave it out.
    # transformers would fill any other gap with random values.
    if missing := sorted(set(report['missing_keys']) & set(model.state_dict())):
        raise InputError(f'{name} lacks weights: {first_few(missing)}.')
    return model.to(torch.float32).requires_grad_(False)


def load_tokenizer(name: str, setting: str) -> Any:
    from transformers import AutoTokenizer

    return _from_pretrained(AutoTokenizer, name, setting)


def _from_pretrained(loader: Any, name: str, setting: str, **kwargs: Any) -> Any:
    remedy = f'To use a local copy, add --cfg-options model.backbone.{setting}=/path/to/folder.'
    if (folder := Path(name).expanduser()).is_dir():
        name = str(folder)
    else:
        fetch(name, 'config.json', remedy)
    try:
        return loader.from_pretrained(name, trust_remote_code=False, **kwargs)
    except (OSError, ValueError) as error:
        raise InputError(f'Could not load {name} ({reason(error)}). {remedy}') from error
