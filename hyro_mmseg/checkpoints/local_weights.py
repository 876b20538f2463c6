"""Naming base weights that lie on a local disk, in a model file that others may be given.

The file holds their path relative to itself. So that it can also be moved alone, the machine that
exported it remembers where they are.
"""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hyro_mmseg import atomic
from hyro_mmseg.errors import InputError


def portable_sources(sources: Mapping[str, str], model_file: Path, digest: str) -> dict[str, str]:
    """Each of a backbone's ``weight_sources`` that is a local path, as the model file names it."""
    paths = {key: Path(source).expanduser() for key, source in sources.items()}
    local = {key: path.resolve() for key, path in paths.items() if path.exists()}
    if local:
        with suppress(InputError):  # Without this note, only a moved file needs --cfg-options.
            atomic.write_text(_note_of(digest), json.dumps({k: str(v) for k, v in local.items()}))
    folder = model_file.resolve().parent
    return {key: f'./{Path(os.path.relpath(v, folder)).as_posix()}' for key, v in local.items()}


def located(backbone: Mapping, model_file: Path, digest: str) -> dict:
    """A model file's backbone config, with each relative path leading to the weights from here."""
    found = dict(backbone)
    for key, value in backbone.items():
        if isinstance(value, str) and value.startswith('./'):
            found[key] = os.path.normpath(model_file.resolve().parent / value)
            if not os.path.exists(found[key]):
                with suppress(OSError, ValueError, KeyError):
                    found[key] = json.loads(_note_of(digest).read_bytes())[key]
    return found


def _note_of(digest: str) -> Path:
    from huggingface_hub import constants

    name = re.sub(r'\W', '', digest)
    return Path(constants.HF_ASSETS_CACHE, 'hyro-mmseg', 'base_weights', f'{name}.json')
