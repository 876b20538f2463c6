"""Straight walls for buildings."""

import cv2
import numpy as np
import pytest

from hyro_mmseg import Prediction, Vocabulary
from hyro_mmseg.inference.objects.footprints import squared
from hyro_mmseg.results.instance import Instance


def house(degrees):
    """An L-shaped footprint, and the same with round corners and wavy walls."""
    corners = np.array([-50 - 40j, 50 - 40j, 50, 0, 40j, -50 + 40j])
    corners = 100 + 100j + corners * np.exp(1j * np.radians(degrees))
    points = np.rint(16 * np.c_[corners.real, corners.imag]).astype(np.int32)
    truth = cv2.fillPoly(np.zeros((200, 200), np.uint8), [points], 1, shift=4)
    waves = cv2.GaussianBlur(np.random.default_rng(0).normal(size=truth.shape), (0, 0), 4)
    return truth > 0, cv2.GaussianBlur(np.float64(truth), (0, 0), 4) + 1.5 * waves > 0.5


@pytest.mark.parametrize('degrees', [0, 20, 45, 70])
def test_a_wavy_footprint_gets_its_six_walls(degrees):
    truth, wavy = house(degrees)
    mask = squared(Instance.from_mask(wavy, 'house')).mask
    (outline,), _ = cv2.findContours(np.uint8(mask), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    assert len(cv2.approxPolyDP(outline, 2, closed=True)) == 6
    assert (mask != truth).sum() < (wavy != truth).sum()


@pytest.mark.parametrize('corners', [[(10, 150), (190, 150), (100, 20)], None])
def test_a_gable_or_a_dome_stays_as_it_is(corners):
    mask = np.zeros((200, 200), np.uint8)
    if corners:
        cv2.fillPoly(mask, [np.array(corners)], 1)
    else:
        cv2.circle(mask, (100, 100), 70, 1, cv2.FILLED)
    one = Instance.from_mask(mask > 0, 'house')
    assert squared(one) is one


@pytest.mark.parametrize(('left', 'is_squared'), [(20, True), (0, False)])
def test_a_facade_at_the_border_keeps_the_trees_out_of_its_outline(left, is_squared):
    mask = np.zeros((200, 200), np.uint8)
    mask[40:140, left : left + 150] = 1
    for x in (40, 100):
        cv2.fillPoly(
            mask, [np.array([(left + x - 25, 140), (left + x + 25, 140), (left + x, 115)])], 0
        )
    one = Instance.from_mask(mask > 0, 'house')
    assert (squared(one) is not one) == is_squared


@pytest.mark.parametrize(('name', 'is_square'), [('house', True), ('sheep', False)])
def test_only_buildings_are_squared_and_they_stay_in_the_photo(predictor, name, is_square):
    mask = cv2.GaussianBlur(np.pad(np.ones((90, 120)), ((40, 94), (0, 216))), (0, 0), 6) > 0.5
    image = np.uint8(250 * mask)[..., None].repeat(3, 2)
    before = Prediction(np.int64(~mask), None, image, Vocabulary.of([name, 'grass']))
    (found,) = predictor.find_objects(before).objects
    assert found.box[0] == 0 and found.crop.all() == is_square
