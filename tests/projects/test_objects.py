"""Training the ranker and the network that finds skin, and the cache of the encoders' outputs."""

import json
from types import SimpleNamespace

import numpy as np
import torch

from hyro_mmseg import IGNORE_INDEX
from hyro_mmseg.inference.objects import ranking, skin
from hyro_mmseg.inference.objects.candidates import Candidates
from hyro_mmseg.inference.objects.sam import SamFeatures
from projects.objects import skin as skin_training
from projects.objects.cache import stored
from projects.objects.data import Example
from projects.objects.fitting import train
from projects.objects.products import draw_objects, laid_out, product_rows
from projects.objects.samples import Sample, judge
from tests.sams import ColourSam


def test_the_trained_ranker_reads_back_what_it_learned(tmp_path, monkeypatch):
    useful, finer, noise = np.random.default_rng(0).normal(5, 3, (3, 300))
    cues, is_good = {'useful': useful, 'finer': finer, 'noise': noise}, useful > 5
    truth = np.c_[is_good * np.where(finer > 5, 0.95, 0.9), ~is_good]
    learned = train([Sample(cues, truth, np.ones(300, bool), np.ones((300, 300), bool))])
    (tmp_path / 'ranker.json').write_text(json.dumps(learned))
    monkeypatch.setattr(ranking, 'RANKER', tmp_path / 'ranker.json')
    monkeypatch.setattr(ranking, '_read_ranker', ranking._read_ranker.__wrapped__)
    scores, purities, preferences = ranking.run_ranker(cues).T
    assert ((scores > purities) == is_good).mean() > 0.97
    best, next_best = (preferences[truth[:, 0] == iou] for iou in (0.95, 0.9))
    assert (best[:, None] > next_best).mean() > 0.97


def test_the_trained_skin_network_reads_back_what_it_learned(monkeypatch):
    torch.manual_seed(0)
    features = SamFeatures(*(5 + 3 * torch.randn(1, 2, side, side) for side in (160, 80, 40)))
    cells = skin.cell_features(features)
    is_skin, sam = cells[..., 0] > cells[..., 5], SimpleNamespace(signature=torch.ones(8))
    learned = skin_training.train(cells.flatten(0, 1), is_skin.flatten().float())
    monkeypatch.setattr(skin, '_read_weights', lambda: {**learned, 'sam': sam.signature})
    assert ((skin.find_skin(sam, features) > 0) == is_skin.numpy()).mean() > 0.95


def test_only_a_bare_part_of_a_true_person_is_labelled_skin():
    """Stripes of one colour: a hand, a shirt, what the model calls a shoe, and a wooden hand."""
    pixels = np.full((20, 80, 3), (200, 150, 120), np.uint8)
    words, truth = (np.tile(np.repeat(row, 20), (20, 1)) for row in ([1, 5, 11, 1], [0, 0, 0, 1]))
    _, is_skin, others = skin_training.label_skin(pixels, words, truth)
    assert is_skin[10, 10::20].tolist() == [True, False, False, False]
    assert np.any(others, 0)[10, 10::20].tolist() == [False, True, False, True]


def test_candidates_are_judged_by_objects_of_their_own_class():
    """One row of cells: two cats, grass, and unlabelled ones."""
    classes, ids = np.repeat([[0, 0, 1, IGNORE_INDEX]], 2, 1), np.repeat([[1, 2, 0, 0]], 2, 1)
    masks = np.repeat([[1, 1, 0, 0], [1, 0, 0, 1], [1, 0, 0, 0], [0, 0, 0, 1]], 2, 1)
    candidates = Candidates(masks[:, None] - 0.5, np.array([0, 0, 1, 0]), *[None] * 4)
    truth, is_labelled = judge(candidates, Example(None, classes, ids))
    assert truth.tolist() == [[0.5, 1], [1, 1], [0, 0], [0, 0]]
    assert is_labelled.tolist() == [True, False, True, False]


def test_a_products_prompts_give_objects_of_one_or_more_pieces(predictor):
    predictor.sam, truth = ColourSam(), np.zeros((256, 256), int)
    truth[32:96, 32:96], truth[128:192, 32:96], truth[32:96, 160:224] = 1, 1, 2
    pixels = np.uint8(255 * (truth > 0))[..., None].repeat(3, 2)
    ids = draw_objects(predictor, pixels, '12 12 38 38|12 50 38 75 +25,60; 62 12 88 38')
    assert (ids != truth).sum() < 20  # SAM rounds the corners.


def test_no_product_photo_is_in_both_splits():
    photos = [row['photo'] for split in ('train', 'val') for row in product_rows(split)]
    assert len(set(photos)) == len(photos) > 200


def test_only_the_copies_of_a_product_are_its_objects():
    ids = np.pad(np.ones((40, 60), int), 10)
    red, blue = (
        Example(np.full((60, 80, 3), c, np.uint8), None, ids) for c in ((255, 0, 0), (0, 0, 255))
    )
    sheet = laid_out(red, [blue], np.random.default_rng(0))
    is_red, is_blue = ((sheet.pixels == one.pixels[0, 0]).all(2) for one in (red, blue))
    assert sheet.ids.max() >= 2 and sheet.ids[is_red].all()
    assert is_blue.any() and not sheet.ids[is_blue].any()


def test_the_cache_computes_each_input_once(tmp_path):
    calls = []
    double = stored(lambda values: calls.append(1) or 2 * values, tmp_path)
    assert [double(np.array([n]))[0] for n in (1, 2, 1)] == [2, 4, 2]
    assert len(calls) == 2
