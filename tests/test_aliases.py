import pickle
from functools import reduce
from importlib import import_module
from pkgutil import resolve_name

import pytest
import torch
from torch.testing import assert_close

import hyro_mmseg
from hyro_mmseg._aliases.table import METHODS, MODULES, NAMES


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


@pytest.mark.parametrize('path', METHODS)
def test_a_moved_method_is_still_on_its_class(path):
    name = path.rpartition('.')[2]
    assert resolve_name(f'hyro_mmseg.{path}') is resolve_name(f'hyro_mmseg._aliases.methods.{name}')


def test_a_pickle_that_names_an_old_path_opens():
    assert pickle.loads(b'chyro_mmseg.apis.prediction\nPrediction\n.') is hyro_mmseg.Prediction


def test_a_name_that_never_was_is_still_an_import_error():
    with pytest.raises(ImportError, match='nothing'):
        from hyro_mmseg.apis.prediction import nothing
    with pytest.raises(ImportError, match='nothing'):
        from hyro_mmseg.apis.photos import nothing  # noqa: F401


@pytest.mark.parametrize('crop_size', [None, 8])
@pytest.mark.parametrize('by_prompt', [False, True])
def test_the_released_inference_functions_take_their_old_arguments(crop_size, by_prompt):
    from hyro_mmseg.models.segmentors.inference import label_photo
    from hyro_mmseg.models.segmentors.labelling import best_of_each_class, label_pixels
    from hyro_mmseg.models.segmentors.protocol import Protocol
    from hyro_mmseg.models.segmentors.tiles import blend_tiles

    vocabulary = hyro_mmseg.Vocabulary.from_words(['sofa|couch', 'wall'])
    protocol = Protocol('softmax', 'slide' if crop_size else 'whole', 8, crop_size=crop_size)
    logits = torch.tensor([4.0, 2, 2]).log().view(1, 3, 1, 1)
    maps = list(protocol.score_maps(logits, vocabulary.votes))
    expected = torch.full((9, 12), 1 / 2 if by_prompt and not crop_size else 2 / 3)

    photo = torch.zeros(3, 9, 12)
    result = label_photo(lambda _: maps, photo, vocabulary, protocol, by_prompt=by_prompt)
    assert_close(result.confidence, expected)
    normalise = bool(crop_size) or not by_prompt
    assert_close(label_pixels(maps, vocabulary, (9, 12), normalise=normalise).confidence, expected)
    merged = best_of_each_class(maps, 4, normalise)
    assert_close(blend_tiles(protocol.tiles((9, 12)), lambda _: merged, 2).confidence, expected)
