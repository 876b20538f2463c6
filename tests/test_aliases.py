import pickle
from functools import reduce
from importlib import import_module
from pkgutil import resolve_name

import pytest

import hyro_mmseg
from hyro_mmseg._aliases.table import MODULES, NAMES


@pytest.mark.parametrize(('old', 'new'), NAMES.items())
def test_a_moved_name_imports_from_its_old_module(old, new):
    module, _, name = old.rpartition('.')
    found = getattr(import_module(f'hyro_mmseg.{module}'), name)
    assert found is resolve_name(f'hyro_mmseg.{new}')


@pytest.mark.parametrize(('old', 'new'), MODULES.items())
def test_a_moved_module_has_its_names_under_its_old_path(old, new):
    import_module(f'hyro_mmseg.{old.rpartition(".")[0]}')
    old_module = reduce(getattr, old.split('.'), hyro_mmseg)  # as after `import hyro_mmseg`
    assert old_module is import_module(f'hyro_mmseg.{old}')
    for name, value in vars(import_module(f'hyro_mmseg.{new}')).items():
        if not name.startswith('_') and f'{old}.{name}' not in NAMES:
            assert getattr(old_module, name) is value


def test_a_pickle_that_names_an_old_path_opens():
    assert pickle.loads(b'chyro_mmseg.apis.prediction\nPrediction\n.') is hyro_mmseg.Prediction


def test_a_name_that_never_was_is_still_an_import_error():
    with pytest.raises(ImportError, match='nothing'):
        from hyro_mmseg.apis.prediction import nothing
    with pytest.raises(ImportError, match='nothing'):
        from hyro_mmseg.apis.photos import nothing  # noqa: F401
