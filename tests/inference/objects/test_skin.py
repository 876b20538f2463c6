"""The foot in an open shoe is no part of the shoe."""

import numpy as np
import pytest
import torch

from hyro_mmseg.inference.objects import skin
from hyro_mmseg.inference.objects.sam import Sam
from tests.helpers import noise_photo
from tests.inference.objects.test_detectors import RED, scene


@pytest.mark.parametrize(
    ('word', 'bare', 'logit', 'top'),
    [
        pytest.param('sandals', 0.5, 4, 120, id='an open shoe'),
        pytest.param('boots', 0, 4, 60, id='a closed one'),
        pytest.param('shoes', 0.5, 2, 60, id='one with a doubtful patch'),
        pytest.param('shoes', 0.95, 4, None, id='a bare foot'),
        pytest.param('person', 0.5, 4, 60, id='no shoe'),
    ],
)
def test_sure_skin_leaves_a_shoe_and_its_labels(predictor, monkeypatch, word, bare, logit, top):
    def upper_rows_of_the_red_patch(sam, features):
        is_red = features.middle[0, 0].numpy() == 48
        rows = np.flatnonzero(is_red.any(1))
        is_red[rows[round(bare * len(rows)) :]] = False
        return np.float32(np.where(is_red, logit, -8))

    monkeypatch.setattr(skin, 'find_skin', upper_rows_of_the_red_patch)
    result = predictor.find_objects(scene([word], ((120, 60, 200, 180), RED, 0)))
    boxes = [(120, top, 200, 180)] if top else []
    np.testing.assert_allclose([one.box for one in result.objects], boxes, rtol=0, atol=1)
    assert result.mask(word).sum() == sum(one.area for one in result.objects)


def test_a_patch_that_does_not_reach_the_outline_stays(monkeypatch):
    shoe, tassel = (np.pad(np.full((n, n), 8.0), 15 - n // 2, constant_values=-8) for n in (20, 6))
    shoe[tassel > 0] = -1  # SAM is unsure of it, and such a hole is filled later.
    monkeypatch.setattr(skin, 'find_skin', lambda *_: tassel)
    np.testing.assert_array_equal(skin.without_skin(None, None, shoe[None]), [shoe])


def test_another_sam_keeps_its_masks(tiny_sam):
    sam, logits = Sam(tiny_sam, torch.device('cpu')), np.ones((1, 16, 16), np.float32)
    features = sam.encode(noise_photo(), (64, 64))
    np.testing.assert_array_equal(skin.without_skin(sam, features, logits), logits)
