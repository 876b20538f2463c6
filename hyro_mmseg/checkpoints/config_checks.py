"""What keeps a config from someone else's file from running code."""

import re
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.registry import Registry

from hyro_mmseg.errors import InputError

_MAX_DEPTH = 32
_HOLD_CLASS_NAMES = ('vocabulary', 'prompts', 'zero_shot', 'tuned')


def without_variables(source: str) -> str:
    """Escape a config's Python or JSON, in which MMEngine would fill in ``{{$HOME:x}}``."""
    return re.sub(r'(?<=\{)\{', r'\\u007b', source)


class LiteralConfig(Config):
    """A config whose text is read back as it was dumped."""

    @property
    def pretty_text(self) -> str:
        return without_variables(super().pretty_text)


def check_is_data(
    config: Any, registry: Registry, path: str | Path, depth: int = 0, of_classes: bool = False
) -> None:
    """Refuse all that MMEngine or MMSeg would import, unpickle or write out as Python.

    Class names may be any text, since they reach a runner only in a :class:`LiteralConfig`.
    """
    if depth > _MAX_DEPTH:
        raise InputError(f'{path} has a damaged config (more than {_MAX_DEPTH} levels deep).')
    # Reading the work folder's config, MMEngine would expand this, and undo the escapes in it.
    if isinstance(config, str) and not of_classes and re.search(r'\{\{[\\\'"\s]*\$', config):
        raise InputError(f'{path} asks for an environment variable, which a model file may not.')
    if isinstance(config, dict):
        for key, value in config.items():
            if fault := _fault(str(key), value, registry):
                raise InputError(f'{path} {fault}')
            names = of_classes or (depth == 0 and key in _HOLD_CLASS_NAMES)
            check_is_data(value, registry, path, depth + 1, names)
    for child in config if isinstance(config, list) else ():
        check_is_data(child, registry, path, depth + 1, of_classes)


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
