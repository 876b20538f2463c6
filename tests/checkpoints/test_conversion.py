"""What conversion refuses. What it accepts is checked in ``tests/parity``."""

import pytest
import torch

from hyro_mmseg import InputError
from hyro_mmseg.checkpoints import convert
from tests.parity.released import blank_state

pytestmark = pytest.mark.slow

HEAD = 'sem_seg_head.predictor.transformer.head.weight'
KEY = 'sem_seg_head.predictor.clip_model.transformer.resblocks.0.attn.k_proj_weight'


@pytest.mark.parametrize(
    ('stem', 'removed', 'added', 'message'),
    [
        ('hyro_vit-b16', HEAD, {f'{HEAD}s': (1,)}, f'missing: .*to_logits.*unexpected: {HEAD}s'),
        (
            'hyro_vit-b16',
            None,
            {HEAD: (2, 3)},
            rf'wrong shape: {HEAD} is \(2, 3\) instead of \(1, 32',
        ),
        ('hyro_vit-b16', None, {'criterion.weight': (1,)}, 'unexpected: criterion.weight'),
        ('catseg_vit-b16', KEY, {f'{KEY}s': (1,)}, f'missing: .*unexpected: {KEY}s'),
        ('catseg_vit-b16', None, {KEY: (5, 5)}, r'wrong shape: .*_proj_weight are .*\(5, 5\)'),
    ],
)
def test_a_key_that_does_not_fit_is_named(tmp_path, stem, removed, added, message):
    state = blank_state(stem)
    state.pop(removed, None)
    state.update({key: torch.zeros(shape) for key, shape in added.items()})
    torch.save({'model': state}, tmp_path / 'a.pth')
    with pytest.raises(InputError, match=rf'a\.pth looks like .*{message}'):
        convert(tmp_path / 'a.pth', tmp_path / 'a.safetensors')
    assert not (tmp_path / 'a.safetensors').exists()


def test_a_truncated_file(tmp_path):
    path = tmp_path / 'a.pth'
    torch.save({'model': blank_state('hyro_vit-b16')}, path)
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(InputError, match=r'a\.pth is damaged, truncated'):
        convert(path, tmp_path / 'a.safetensors')


@pytest.mark.parametrize('content', [{'state_dict': {}}, {'model': 3}, torch.zeros(1)])
def test_another_kind_of_file(tmp_path, content):
    torch.save(content, tmp_path / 'a.pth')
    with pytest.raises(InputError, match='not a released HyRo or CAT-Seg checkpoint'):
        convert(tmp_path / 'a.pth', tmp_path / 'a.safetensors')


def test_the_released_file_is_not_overwritten(tmp_path):
    with pytest.raises(InputError, match=r'ends in \.safetensors'):
        convert(tmp_path / 'a.pth', tmp_path / 'a.pth')
