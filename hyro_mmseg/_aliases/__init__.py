"""Keeping the import paths of earlier releases alive. The package itself uses none of them."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from hyro_mmseg._aliases.table import METHODS, MODULES, NAMES

_PREFIX = 'hyro_mmseg.'
_WITH_OLD_NAMES = {path.rpartition('.')[0] for path in (*MODULES, *NAMES)}
_WITH_OLD_METHODS = {path.rsplit('.', 2)[0] for path in METHODS}


def _find_old_name(module: ModuleType, name: str) -> Any:
    """Look up a name that a module no longer has."""
    old_module = module.__name__.removeprefix(_PREFIX)
    old_path = f'{old_module}.{name}'
    if old_path in MODULES:
        return import_module(_PREFIX + old_path)
    if old_path in NAMES:
        return resolve_name(_PREFIX + NAMES[old_path])
    if old_module in MODULES and not name.startswith('__'):
        return getattr(import_module(_PREFIX + MODULES[old_module]), name)
    raise AttributeError(f'module {module.__name__!r} has no attribute {name!r}')


class _OldMethod:
    """A method of ``methods.py``, which cannot be imported until the rest of the package is."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Any:
        return resolve_name(f'{__name__}.methods:{self._name}').__get__(instance, owner)


class _EmptyLoader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)['__getattr__'] = partial(_find_old_name, module)


class _SourceLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)['__getattr__'] = partial(_find_old_name, module)
        for home, owner, name in (path.rsplit('.', 2) for path in METHODS):
            if _PREFIX + home == module.__name__:
                setattr(getattr(module, owner), name, _OldMethod(name))


class _Finder(MetaPathFinder):
    """Give modules and classes back the names that the table says they have lost."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(_PREFIX):
            return None
        if (module := name.removeprefix(_PREFIX)) in MODULES:
            return ModuleSpec(name, _EmptyLoader())
        if module in _WITH_OLD_NAMES | _WITH_OLD_METHODS and (
            spec := PathFinder.find_spec(name, path)
        ):
            spec.loader = _SourceLoader(name, str(spec.origin))
            return spec
        return None


sys.meta_path.insert(0, _Finder())
