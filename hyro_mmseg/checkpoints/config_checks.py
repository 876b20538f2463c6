"""What keeps a config from someone else's file from running code."""

import re
from pathlib import Path
from typing import Any

from mmengine.registry import Registry

from hyro_mmseg.errors import InputError

_MAX_DEPTH = 32


def check_is_data(config: Any, registry: Registry, path: str | Path, depth: int = 0) -> None:
    """Refuse all that MMEngine or MMSeg would import, unpickle or write out as Python."""
    if depth > _MAX_DEPTH:
        raise InputError(f'{path} has a damaged config (more than {_MAX_DEPTH} levels deep).')
    # Reading the work folder's config, MMEngine would expand this, and undo the escapes in it.
    if isinstance(config, str) and re.search(r'\{\{[\\\'"\s]*\$', config):
        raise InputError(f'{path} asks for an environment variable, which a model file may not.')
    if isinstance(config, dict):
        for key, value in config.items():
            if fault := _fault(str(key), value, registry):
                raise InputError(f'{path} {fault}')
        config = list(config.values())
    for child in config if isinstance(config, list) else ():
        check_is_data(child, registry, path, depth + 1)


def _fault(key: str, value: Any, registry: Registry) -> str | None:
    if key == 'type' and not _is_registered(value, registry):  # Any dotted name would be called.
        return (
            f'names {value!r}, which is not a registered component. If it is your own, add '
            '--cfg-options custom_imports.imports=your_module.'
        )
    if key in ('_scope_', 'init_cfg'):  # They lead to other packages and other files.
        return f'sets {key}, which a model file may not.'
    if key == 'class_weight' and isinstance(value, str):  # MMSeg's losses would unpickle it.
        return 'takes class_weight from another file, which a model file may not. List the values.'
    if not re.fullmatch(r'[\w .-]+', key):  # Keys go unescaped into the work folder's config.
        return f'has the key {key[:40]!r}, which is not a plain name.'
    return None


def _is_registered(name: Any, registry: Registry | None) -> bool:
    if registry is None or not isinstance(name, str):
        return False
    return name in registry.module_dict or _is_registered(name, registry.parent)
