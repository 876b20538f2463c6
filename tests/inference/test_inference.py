"""Refining, tiles, the background, and what a result offers."""

import io
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from hyro_mmseg import InputError, Predictor, Vocabulary
from hyro_mmseg.inference.edges import refine_edges
from hyro_mmseg.inference.pipeline import label_features
from hyro_mmseg.inference.scores import ScoreMaps, label_pixels
from hyro_mmseg.inference.tiles import blend_tiles
from hyro_mmseg.inference.words.background import background_words
from hyro_mmseg.inference.words.resolving import with_model_prompts
from hyro_mmseg.io.class_lists import read_class_list
from hyro_mmseg.models.protocol import Protocol, tiles_of
from hyro_mmseg.models.query import Query
from hyro_mmseg.models.zero_shot import ZeroShotBlend
from hyro_mmseg.results import overlay as drawing
from tests.helpers import noise_photo, read_ids, tiny_model

WORDS = ['vehicle', 'animal', 'food', 'shoes']
PHOTO = noise_photo()


@pytest.mark.parametrize('refine', [False, True])
def test_confidence_is_the_highest_score_and_scores_change_no_label(predictor, refine):
    plain, scored = (predictor(PHOTO, WORDS, keep, refine=refine) for keep in (False, True))
    assert len(np.unique(plain.labels)) > 1
    np.testing.assert_array_equal(plain.labels, scored.scores.argmax(0))
    np.testing.assert_allclose(scored.confidence, scored.scores.max(0), atol=1e-6)
    one_prompt_each = Vocabulary.from_names(WORDS)
    plain, scored = (
        predictor(PHOTO, one_prompt_each, keep, refine=refine) for keep in (False, True)
    )
    np.testing.assert_allclose(plain.confidence, scored.scores.max(0), atol=1e-6)


@pytest.mark.parametrize('refine', [False, True])
def test_a_classs_score_does_not_fall_with_its_number_of_prompts(refine):
    vocabulary = Vocabulary.from_words(['sofa|couch|settee', 'wall'])
    protocol = Protocol('softmax', 'whole', 8, keep_scores=True, refine=refine)
    logits = torch.tensor([9.0, 9, 9, 0]).view(1, 4, 1, 1).expand(-1, -1, 4, 4)
    model, text = mock.Mock(**{'decode.return_value': logits}), torch.zeros(4, 1)
    query = Query(vocabulary, vocabulary.class_of_prompt, text, text, text[:, 0])
    result = label_features(model, [None], torch.rand(3, 9, 9), query, protocol)
    expected = torch.tensor(9.0).sigmoid().expand(9, 9)
    assert_close((result.confidence, result.scores[0]), (expected, expected))


@pytest.mark.parametrize('size', [(120, 160), (600, 800)])
def test_a_blurred_and_shifted_boundary_moves_onto_the_photos_edge(size):
    edge = size[1] * 33 // 64
    photo = torch.zeros(3, *size, dtype=torch.uint8)
    photo[..., edge:] = 200
    right = (torch.arange(16) >= 8).float().expand(12, -1)
    refined = refine_edges(ScoreMaps([0, 1], torch.stack([1 - right, right])), photo).maps
    assert refined.shape[1:] == size
    assert_close(refined.sum(0), torch.ones(size))
    assert torch.equal(refined.argmax(0), (photo[0] > 0).long())


@pytest.mark.parametrize(('size', 'crop'), [((70, 90), 32), ((20, 600), 32), ((33, 32), 32)])
def test_tiles_are_put_back_where_they_were_cut_and_each_is_scored_once(size, crop):
    truth, asked = torch.randn(3, *size).softmax(0), []
    tiles = tiles_of(size, (crop, crop), (24, 24))

    def scores_of(index):
        asked.append(index)
        return ScoreMaps([2, 0, 1], tiles[index].of(truth)[[2, 0, 1]])

    result = label_pixels(
        blend_tiles(tiles, map(scores_of, range(len(tiles)))), 3, size, keep_scores=True
    )
    assert sorted(asked) == list(range(len(tiles)))
    assert_close(result.scores, truth, atol=1e-4, rtol=0)
    assert torch.equal(result.labels, result.scores.argmax(0))


def test_tiles_that_disagree_fade_into_each_other():
    tiles = tiles_of((8, 112), (8, 64), (8, 48))
    maps = [ScoreMaps([i], torch.ones(1, 2, 2)) for i in range(2)]
    first = label_pixels(blend_tiles(tiles, maps), 2, (8, 112), True).scores[0, 0]
    assert (first[0], first[-1]) == (1, 0) and first.diff().abs().max() < 0.07


def test_a_tile_is_labelled_as_that_part_of_the_photo_alone(predictor):
    photo = noise_photo(40, 100)
    tiled = predictor(photo, WORDS, tile=40)
    alone = predictor(photo[:, :40], WORDS)
    assert (tiled.labels[:, :30] == alone.labels[:, :30]).mean() > 0.99
    np.testing.assert_array_equal(
        predictor(PHOTO, WORDS, tile=64).labels, predictor(PHOTO, WORDS).labels
    )


@pytest.mark.parametrize('tile', [None, 32])
def test_an_encoded_photo_costs_only_the_head(predictor, tile):
    expected = [predictor(PHOTO, words, tile=tile).labels for words in (WORDS, WORDS[:2])]
    encoded = predictor.encode(PHOTO, tile=tile)
    with mock.patch.object(predictor.model.backbone, 'forward', side_effect=AssertionError):
        labels = [predictor(encoded, words).labels for words in (WORDS, WORDS[:2])]
    np.testing.assert_array_equal(labels, expected)
    with pytest.raises(InputError, match='another predictor'):
        Predictor()(encoded, WORDS)


def test_a_list_gives_a_list(predictor):
    results = predictor([PHOTO, PHOTO[:20]], WORDS)
    assert [result.labels.shape for result in results] == [(40, 50), (20, 50)]


def test_a_threshold_sends_unsure_pixels_to_the_background(predictor):
    vocabulary = Vocabulary.from_names([*WORDS, 'background'])
    plain = predictor(PHOTO, vocabulary)
    threshold = float(np.median(plain.confidence))
    labels = predictor(PHOTO, vocabulary, threshold=threshold).labels
    np.testing.assert_array_equal(labels, np.where(plain.confidence < threshold, 4, plain.labels))
    assert predictor(PHOTO, 'cat', threshold=1).areas == {'cat': 0, 'background': 1}


@pytest.mark.parametrize('option', [dict(threshold=50), dict(tile=8), dict(tile=64.0)])
def test_a_bad_option_is_refused_even_for_a_folder(predictor, tmp_path, option):
    with pytest.raises(InputError, match=next(iter(option))):
        predictor(tmp_path, WORDS, **option)


def test_one_class_alone_gets_a_warning(predictor):
    with pytest.warns(UserWarning, match='every pixel gets it.*background'):
        predictor(PHOTO, 'cat')


def test_the_background_has_the_trained_words_that_are_far_from_the_classes(predictor):
    words = background_words(predictor.model, (), Vocabulary.from_names('zebra'))
    assert 'zebra' not in words and set(words) - set(Vocabulary.of('voc20b').prompts)


def test_an_unfamiliar_word_is_not_set_against_whole_objects(predictor):
    with mock.patch.object(predictor.model.zero_shot, 'familiar', (2, 3)):
        words = background_words(predictor.model, (), Vocabulary.from_names('wheel'))
    assert len(words) == 39 and 'bicycle' not in words


def test_a_model_that_learned_a_background_is_asked_as_it_was_taught(predictor):
    cat = Vocabulary.from_names('cat')
    assert background_words(predictor.model, ['cat', 'Background'], cat) == ['Background']


def test_only_a_multilingual_tower_gets_the_prompts_in_every_script(predictor, tmp_path):
    (path := tmp_path / 'classes.txt').write_text('고양이|cat\n하늘', 'utf-8')
    listed = read_class_list(path).vocabulary  # as a data set has it
    assert predictor.vocabulary(path).prompts_of(0) == ['고양이', 'cat']
    assert with_model_prompts(predictor.model, listed).prompts_of(0) == ['고양이', 'cat']
    english = with_model_prompts(tiny_model(), listed)
    assert [english.prompts_of(0), english.prompts_of(1)] == [['cat'], ['하늘']]


def test_the_trained_logits_count_less_where_the_towers_prefer_an_unfamiliar_word():
    blend = ZeroShotBlend(['voc20'], 22, logit_scale=50, min_trust=0.25, tuned_on=['axolotl'])
    basis = torch.eye(22)
    blend.embed_words(lambda prompts: basis[:20])
    text = basis[[0, 20, 21]]
    familiarity = blend.familiarity(['aeroplane', 'wing', 'axolotl'], text)
    assert familiarity.tolist() == [1, 0, 1]
    dense, trained = text.T[None, :, None], torch.randn(1, 3, 1, 3)
    centred = torch.nn.functional.normalize(text - basis[:20].mean(0), dim=1)
    untrained = 50 * 0.95**0.5 * (centred @ text.T)[None, :, None]
    expected = torch.lerp(untrained, trained, torch.tensor([1, 0.25, 1]))
    assert_close(blend(trained, dense, text, familiarity), expected)


def test_a_result_has_masks_cutouts_areas_and_files(predictor, tmp_path):
    result = predictor(PHOTO, WORDS)
    name = WORDS[result.labels[0, 0]]
    mask, cutout = result.mask(name), np.asarray(result.cutout(name))
    np.testing.assert_array_equal(mask, result.labels == result.labels[0, 0])
    np.testing.assert_array_equal(cutout[mask, :3], PHOTO[mask])
    assert (cutout[mask, 3] == 255).all() and not cutout[~mask].any()
    assert result.areas[name] == mask.mean() and sum(result.areas.values()) == pytest.approx(1)
    with pytest.raises(InputError, match="'cow' was not among the classes, which are 'vehicle'"):
        result.mask('cow')
    labels, overlay = result.save(tmp_path / 'new' / 'a')
    np.testing.assert_array_equal(read_ids(labels), result.labels)
    np.testing.assert_array_equal(read_ids(overlay), Image.open(io.BytesIO(result._repr_png_())))


def test_the_overlay_keeps_the_photos_colours_and_its_background(monkeypatch):
    vocabulary = Vocabulary.from_names(['cat', 'Background'])
    labels = (torch.arange(40)[:, None] >= 21).long().expand(-1, 50).numpy()
    overlay = np.asarray(drawing.draw_overlay(PHOTO, labels, vocabulary, 0.25))
    tinted = 0.75 * PHOTO[:21] + 0.25 * np.array(vocabulary.palette[0])
    np.testing.assert_allclose(overlay[:21, :50], tinted, atol=1)
    np.testing.assert_array_equal(overlay[22:40, :50], PHOTO[22:])
    monkeypatch.setattr(drawing, '_PIXELS_AT_ONCE', 150)
    np.testing.assert_array_equal(drawing.draw_overlay(PHOTO, labels, vocabulary, 0.25), overlay)
