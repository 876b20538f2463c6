"""From a label map to objects."""

from dataclasses import replace

import numpy as np
import pytest

from hyro_mmseg import IGNORE_INDEX, InputError, Prediction, Vocabulary
from hyro_mmseg.inference.objects import ranking, splitting
from hyro_mmseg.inference.objects.boxes import NO_BOXES
from hyro_mmseg.inference.objects.candidates import Candidates, Origin
from hyro_mmseg.inference.objects.sam import to_logits, without_dithering, without_specks
from hyro_mmseg.inference.objects.views import input_size, share_out, to_grid
from hyro_mmseg.results.instance import Instance
from tests.sams import ColourSam, rank_by

CLASSES = Vocabulary.of(['sheep', 'dog', 'grass', 'sky'])
WHITE, BROWN, GREEN, BLUE = (250, 250, 250), (140, 70, 10), (20, 160, 20), (90, 140, 250)


def meadow(boxes, size=(224, 336), spill=0):
    """Sheep as boxes in two colours. Their labels reach ``spill`` pixels too far."""
    image, labels = np.full((*size, 3), GREEN, np.uint8), np.full(size, 2)
    image[:30], labels[:30] = BLUE, 3
    for number, (left, top, right, bottom) in enumerate(boxes):
        image[top:bottom, left:right] = (WHITE, BROWN)[number % 2]
        labels[top - spill : bottom + spill, left - spill : right + spill] = 0
    return Prediction(labels, None, image, CLASSES, confidence=np.full(size, 0.95, np.float32))


def assert_consistent(result):
    assert np.sum([one.mask for one in result.objects], axis=0).max() == 1
    for one in result.objects:
        assert (result.labels[one.mask] == one.label).all() and 0 < one.score < 1


def test_touching_things_are_split_and_get_their_true_edges(predictor):
    boxes = [(40, 70, 120, 180), (120, 80, 200, 190), (200, 70, 280, 180)]
    before = meadow(boxes, spill=4)
    result = predictor.find_objects(before)

    assert result.counts == {'sheep': 3, 'dog': 0}
    assert np.abs(np.subtract([one.box for one in result.objects], boxes)).max() <= 1
    assert_consistent(result)
    truth = meadow(boxes).labels
    assert (result.labels != truth).sum() < (before.labels != truth).sum() / 5
    assert before.objects is None and (before.labels == meadow(boxes, spill=4).labels).all()


@pytest.mark.parametrize(('logit', 'stays'), [(1.0, False), (5.0, True)])
def test_a_further_piece_or_a_hole_stays_only_if_sam_is_sure_of_it(logit, stays):
    logits = np.full((40, 60), -8, np.float32)
    logits[5:35, 5:35], logits[10:20, 10:20], logits[10:20, 45:55] = 8, -logit, logit
    mask = without_specks(logits) > 0
    assert (mask[15, 50], not mask[15, 15], mask[30, 30]) == (stays, stays, True)


def test_an_unsure_chequered_area_is_smoothed_and_a_sure_thin_line_is_not():
    logits = np.full((20, 30), -8, np.float32)
    logits[2:18, 2:18], logits[:, 25] = np.indices((16, 16)).sum(0) % 2 * 1.5 - 1, 5
    np.testing.assert_array_equal(np.nonzero(without_dithering(logits) > 0)[1], [25] * 20)


def test_a_mask_of_only_unsure_pieces_is_not_emptied():
    logits = np.tile(np.float32([1, 1, -1, -1]), (8, 10))
    np.testing.assert_array_equal(without_specks(logits)[:, ::4] > 0, True)


@pytest.mark.parametrize(('confidence', 'stays'), [(0.55, False), (0.9, True)])
def test_labels_in_no_object_stay_only_if_the_label_map_is_sure(
    predictor, monkeypatch, confidence, stays
):
    def no_object(candidates, *_):
        count = len(candidates.labels)
        return splitting.Ranked(np.zeros(count), np.ones(count), np.zeros(0, int))

    monkeypatch.setattr(splitting, 'rank', no_object)
    before = meadow([(40, 70, 120, 180)])
    before.confidence[:] = confidence
    result = predictor.find_objects(before)
    assert result.objects == []
    np.testing.assert_array_equal(result.labels, before.labels if stays else meadow([]).labels)


@pytest.mark.parametrize('is_trusting', [False, True])
def test_a_plain_backdrop_that_took_the_class_is_no_second_object(
    predictor, monkeypatch, is_trusting
):
    def trusting(cues):  # Each of SAM's masks is believed, and the smaller the more.
        scores = (0.7 - cues['size'] / 20) * (cues['quality'] > 0) * (cues['size'] > -2)
        return np.column_stack([scores * (cues['size'] < -0.2), np.ones_like(scores)])

    if is_trusting:
        rank_by(monkeypatch, trusting)
    before = meadow([box := (80, 60, 250, 190)])
    before.image[:30], before.labels[:] = GREEN, 0
    before.labels[:8, :8] = 2
    result = predictor.find_objects(before)
    assert np.abs(np.subtract([one.box for one in result.objects], [box])).max() <= 1
    assert (result.labels == 0).sum() < 1.05 * result.objects[0].area


def ranked_by_hand(monkeypatch, labels, *masks):
    """Give the rows that are chosen of some clicks' masks, of which each beats the next."""
    scores = np.linspace(0.9, 0.5, len(masks))
    rank_by(monkeypatch, lambda cues: np.c_[scores, scores])
    result = replace(meadow([], labels.shape), labels=labels, things=(0,))
    region = Instance.from_mask(labels == 0, 'sheep', 0)
    (view,) = share_out(result, [region], NO_BOXES, labels.shape)
    logits = to_logits(np.array([to_grid(mask, view.labels.shape) for mask in masks]))
    zeros = np.zeros(len(masks), int)
    candidates = Candidates(
        logits,
        zeros,
        zeros + 0.9,
        zeros + Origin.FIRST_OF_POINT,
        zeros - 1,
        np.zeros((0, 2), int),
    )
    features = ColourSam().encode(result.image, input_size(view.window))
    return ranking.rank(candidates, view, features, {}).chosen.tolist()


@pytest.mark.parametrize('reach', [0, 30, 60])
def test_a_backdrop_is_no_object_even_if_its_mask_runs_into_the_thing(monkeypatch, reach):
    thing, backdrop = np.zeros((224, 336), bool), np.ones((224, 336), bool)
    thing[40:190, 80:250], backdrop[40:190, 80 + reach : 250] = True, False
    assert ranked_by_hand(monkeypatch, np.zeros(thing.shape, int), thing, backdrop) == [0]


def test_things_that_fill_the_photo_are_no_backdrop_to_each_other(monkeypatch):
    left = np.broadcast_to(np.arange(336) < 160, (224, 336))
    right = np.roll(left, 170, axis=1)
    assert ranked_by_hand(monkeypatch, np.zeros(left.shape, int), left, right, left | ~left) == [
        0,
        1,
    ]


def test_the_preference_chooses_among_a_things_masks_and_the_score_keeps_it(predictor, monkeypatch):
    def preferring_boxes(cues):
        scores = 0.9 * cues['from region'] + 0.5 * cues['from region_box']
        return np.c_[scores, np.ones(len(scores)), 1 - scores]

    monkeypatch.setattr(ranking, 'run_ranker', preferring_boxes)
    result = predictor.find_objects(meadow([(40, 70, 120, 180)], spill=4))
    assert [one.score for one in result.objects] == [0.5]


def test_the_subject_of_a_photo_is_outlined_more_finely_than_a_flock(predictor):
    flock = [(left, 203, left + 71, 298) for left in range(41, 600, 140)]
    many, one = (predictor.find_objects(meadow(boxes, (448, 672))) for boxes in (flock, flock[:1]))
    truth = meadow(flock[:1], (448, 672)).labels == 0
    assert [found.box for found in one.objects] == flock[:1] and len(many.objects) == len(flock)
    assert (one.objects[0].mask != truth).sum() < (many.objects[0].mask != truth).sum()


def test_a_thing_that_fills_the_photo_is_outlined_within_a_frame(predictor, monkeypatch):
    class TakingTheBackdrop(ColourSam):
        def decode(self, features, points, *others):
            masks = super().decode(features, points, *others)
            is_tight = np.ptp(points, axis=1).min(1) > 0.9
            return masks._replace(logits=masks.logits * (1 - 2 * is_tight[:, None, None, None]))

    rank_by(monkeypatch, lambda cues: 0.9 * np.c_[(cues['from region'],) * 2])
    predictor.sam, before = TakingTheBackdrop(), meadow([], (240, 240))
    before.image[:], before.labels[:] = GREEN, 0
    before.image[20:220, 20:220], before.labels[:4, :4] = WHITE, 2
    assert [one.box for one in predictor.find_objects(before).objects] == [(20, 20, 220, 220)]


def test_nodata_is_in_no_object_and_does_not_grow(predictor):
    before = meadow([(40, 70, 120, 180)], spill=4)
    before.labels[:, 100:] = IGNORE_INDEX
    result = predictor.find_objects(before)
    assert np.abs(np.subtract([one.box for one in result.objects], (40, 70, 100, 180))).max() <= 1
    np.testing.assert_array_equal(result.labels == IGNORE_INDEX, before.labels == IGNORE_INDEX)


def test_a_part_too_thin_for_sam_is_an_object_as_it_stands(predictor):
    result = predictor.find_objects(meadow([(50, 271, 900, 272)], size=(540, 960)))
    assert [one.box for one in result.objects] == [(50, 271, 900, 272)]


def test_the_user_says_which_classes_are_split(predictor):
    result = predictor.find_objects(meadow([(40, 70, 120, 180)]), ['sky'])
    assert result.counts == {'sky': 1} and result.things == (3,)
    with pytest.raises(InputError, match="'cloud' cannot be split"):
        predictor.find_objects(result, ['cloud'])


def test_absent_words_and_specks_give_no_object(predictor):
    result = predictor.find_objects(meadow([(100, 100, 104, 104)]))
    assert result.objects == [] and result.counts == {'sheep': 0, 'dog': 0}


@pytest.mark.parametrize('gap', [0, 12])
def test_a_crowd_stops_at_the_limit_with_a_warning(predictor, monkeypatch, gap):
    monkeypatch.setattr(splitting, 'MAX_OBJECTS', 3)
    flock = meadow([(left, 80, left + 60 - gap, 160) for left in range(20, 300, 60)])
    with pytest.warns(UserWarning, match='more than 3 objects'):
        result = predictor.find_objects(flock)
    assert result.counts['sheep'] == 3
    assert (result.labels[120, 40::60] == 0).all()  # The others keep their labels.


def test_tiles_find_small_objects_in_a_large_photo_and_cut_none(predictor):
    boxes = [(180, 180, 210, 220), (210, 180, 240, 220), (1800, 1100, 1830, 1140)]
    field = meadow(boxes, size=(1200, 2000))
    result = predictor.find_objects(field, tile=200)
    assert np.abs(np.subtract([one.box for one in result.objects], boxes)).max() <= 1
    assert_consistent(result)


@pytest.mark.parametrize('size', [(1, 1), (2, 900), (40, 3)])
def test_a_photo_of_any_shape_that_is_all_one_thing(predictor, size):
    whole = Prediction(np.zeros(size, int), None, np.zeros((*size, 3), np.uint8), CLASSES)
    assert [one.area for one in predictor.find_objects(whole).objects] == [size[0] * size[1]]


@pytest.mark.parametrize(('name', 'grows'), [('dog', True), ('coat', False)])
def test_a_thing_grows_to_its_edges_but_a_part_does_not_take_its_whole(predictor, name, grows):
    before = meadow([(40, 70, 200, 180)])
    before.labels[120:180, 90:150] = 2
    vocabulary = Vocabulary.of([name, *CLASSES.names[2:], 'road'])
    (found,) = predictor.find_objects(replace(before, vocabulary=vocabulary)).objects
    assert found.mask[150, 120] == grows


def test_an_object_leaves_a_part_that_is_not_counted_its_pixels(predictor):
    before = replace(
        meadow([(40, 70, 120, 180)]), vocabulary=Vocabulary.of(['person', 'hair', 'grass', 'sky'])
    )
    before.labels[70:85, 40:120] = 1
    result = predictor.find_objects(before)
    assert result.counts == {'person': 1} and result.mask('hair')[70:85, 40:120].all()


def test_what_is_left_of_an_objects_region_loses_its_class(predictor, monkeypatch):
    def only_the_sheep(cues):
        is_sheep = (cues['share of its box'] > 0.9) & (np.abs(cues['size'] + 2.15) < 0.1)
        return np.c_[0.9 * is_sheep, np.ones(len(is_sheep))]

    rank_by(monkeypatch, only_the_sheep)
    result = predictor.find_objects(meadow([(40, 70, 120, 180), (120, 100, 300, 130)]))
    assert result.counts['sheep'] == 1
    np.testing.assert_array_equal(result.mask('sheep'), result.objects[0].mask)
