"""The detectors, and the boxes that they add to the label map."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from hyro_mmseg import IGNORE_INDEX, Prediction, Vocabulary
from hyro_mmseg.inference.objects import detectors, ranking
from hyro_mmseg.inference.objects.boxes import Detectors
from hyro_mmseg.inference.objects.detectors import Detr, Owl
from hyro_mmseg.inference.words.background import scene_words
from tests.helpers import noise_photo

CPU = torch.device('cpu')
RED, BLUE, GREEN = (250, 0, 0), (0, 0, 250), (20, 160, 20)


class ColourDetector:
    """Gives a word's strength to the box around each patch of that word's colour."""

    def __init__(self, **colours):
        self.colours = colours

    def detect(self, pixels, words):
        boxes, strengths = [[0, 0, 1, 1]], [np.zeros(len(words))]
        for word, colour in self.colours.items():
            stats = cv2.connectedComponentsWithStats(np.uint8((pixels == colour).all(2)))[2]
            for left, top, width, height, _ in stats[1:]:
                corners = left, top, left + width, top + height
                boxes.append(np.divide(corners, pixels.shape[1::-1] * 2))
                strengths.append(0.995 * np.equal(words, word))
        return np.array(boxes), np.array(strengths)


class ColourOwl(ColourDetector, Owl):
    pass


def colour_detectors(tuned_names=(), **colours):
    found = Detectors(CPU, tuned_names=tuned_names)
    found.detr, found.owl = ColourDetector(**colours), ColourOwl(**colours)
    return found


def scene(names, *things, size=(224, 336)):
    """Each thing is a box, its colour, and its class in the label map. The last class is grass."""
    image, labels = np.full((*size, 3), GREEN, np.uint8), np.full(size, len(names))
    for (left, top, right, bottom), colour, label in things:
        image[top:bottom, left:right], labels[top:bottom, left:right] = colour, label
    confidence = np.full(size, 0.8, np.float32)
    return Prediction(labels, None, image, Vocabulary.of([*names, 'grass']), confidence=confidence)


def test_a_thing_that_the_label_map_misses_is_found_and_labelled(predictor):
    seen, missed = (40, 60, 120, 180), (200, 100, 260, 180)
    predictor.detectors = colour_detectors(dog=RED)
    result = predictor.find_objects(scene(['dog'], (seen, RED, 0), (missed, RED, 1)))
    assert np.abs(np.subtract([one.box for one in result.objects], [seen, missed])).max() <= 1
    assert result.labels[140, 230] == 0


def test_nothing_is_found_in_nodata(predictor):
    predictor.detectors = colour_detectors(dog=RED)
    before = scene(['dog'], ((40, 60, 120, 180), RED, IGNORE_INDEX))
    result = predictor.find_objects(before)
    assert result.objects == [] and (result.labels == before.labels).all()


def test_the_label_map_names_a_narrower_class(predictor):
    predictor.detectors = colour_detectors(person=RED)
    people = ((40, 40, 100, 200), RED, 0), ((200, 100, 250, 200), RED, 1)
    result = predictor.find_objects(scene(['person', 'child'], *people))
    assert result.counts == {'person': 1, 'child': 1}


def test_tiles_give_each_box_once_and_uncut():
    boxes = [(20, 20, 50, 60), (180, 160, 215, 190), (500, 300, 540, 330)]
    before = scene(['dog'], *((box, RED, 1) for box in boxes), size=(400, 600))
    found = colour_detectors(dog=RED).find(before.image, before.vocabulary, [0], (200, 200))
    np.testing.assert_allclose(sorted(found.corners.tolist()), boxes)


def test_a_small_head_in_a_large_photo_is_found_and_outlined_from_closer(predictor):
    class ShortSighted(ColourOwl):
        def detect(self, pixels, words):
            boxes, strengths = super().detect(pixels, words)
            return boxes, strengths * (boxes[:, 2:3] - boxes[:, :1] > 0.03)

    head, body = (1503, 905, 1545, 951), (1470, 951, 1580, 1200)
    before = scene(['head'], (head, RED, 1), (body, BLUE, 1), size=(1400, 2100))
    predictor.detectors = Detectors(CPU)
    predictor.detectors.owl = ShortSighted(head=RED, person=BLUE)
    (found,) = predictor.find_objects(before).objects
    assert np.abs(np.subtract(found.box, head)).max() <= 2


def test_a_mask_that_holds_two_of_the_best_boxes_is_a_group(predictor, monkeypatch):
    def largest_first(cues):
        return np.c_[0.9 + cues['size'] / 100, np.ones(len(cues['size']))]

    monkeypatch.setattr(ranking, 'run_ranker', largest_first)
    houses = ((40, 60, 120, 150), RED, 0), ((200, 60, 280, 150), RED, 0)
    before = scene(['house'], ((36, 56, 284, 154), BLUE, 0), *houses)
    assert predictor.find_objects(before).counts == {'house': 1}
    predictor.detectors = colour_detectors(house=RED)
    boxes = {one.box for one in predictor.find_objects(before).objects}
    assert {box for box, _, _ in houses} <= boxes


def test_the_members_of_a_group_are_its_objects_and_the_rest_is_not(predictor, monkeypatch):
    def only_the_street(cues):
        return np.c_[0.9 * cues['from region'], np.ones(len(cues['size']))]

    monkeypatch.setattr(ranking, 'run_ranker', only_the_street)
    houses = ((40, 60, 120, 150), RED, 0), ((200, 60, 280, 150), RED, 0)
    predictor.detectors = colour_detectors(house=RED)
    result = predictor.find_objects(scene(['house'], ((20, 30, 310, 200), BLUE, 0), *houses))
    assert [one.box for one in result.objects] == [box for box, _, _ in houses]
    assert result.mask('house').sum() == 2 * 80 * 90


def test_a_stray_piece_of_a_group_does_not_displace_its_members(predictor, monkeypatch):
    def street_then_clicks(cues):
        scores = 0.6 * cues['from region'] + 0.45 * cues['from first_of_point']
        return np.c_[scores, np.ones(len(scores))]

    monkeypatch.setattr(ranking, 'run_ranker', street_then_clicks)
    houses = ((40, 60, 120, 150), RED, 0), ((200, 60, 280, 150), RED, 0)
    predictor.detectors = colour_detectors(house=RED)
    result = predictor.find_objects(scene(['house'], ((20, 30, 310, 200), BLUE, 0), *houses))
    assert {one.box: one.score for one in result.objects if one.score > 0.5} == {
        box: 0.6 for box, _, _ in houses
    }


@pytest.mark.parametrize(
    ('name', 'score', 'count'), [('bag', 0.5, 1), ('bag', 0.8, 2), ('eye', 0.5, 2), ('dog', 0.5, 2)]
)
def test_a_close_look_turns_down_a_doubtful_object(predictor, monkeypatch, name, score, count):
    def boxes_only(cues):
        return np.c_[score * cues['from detector'], np.ones(len(cues['size']))]

    def against_the_left(result, objects):
        return np.array([-0.06 if one.box[0] < 100 else -0.01 for one in objects])

    monkeypatch.setattr(ranking, 'run_ranker', boxes_only)
    predictor.detectors, predictor.looks.leads = colour_detectors(**{name: RED}), against_the_left
    things = ((40, 60, 120, 150), RED, 0), ((200, 60, 280, 150), RED, 0)
    result = predictor.find_objects(scene([name], *things))
    assert [one.box for one in result.objects] == [box for box, _, _ in things[-count:]]
    expected, rows = (
        scene([name], *things[-count:]),
        np.r_[:60, 61:149, 150:224],
    )  # Corners are round.
    np.testing.assert_array_equal(result.labels[rows], expected.labels[rows])


@pytest.mark.parametrize(
    ('lead', 'rest', 'count'),
    [
        (0.03, {'background': scene_words()}, 1),
        (0.005, {'background': scene_words()}, 0),
        (0.03, {'background': ['background']}, 0),
        (0.03, {'wall': ['wall']}, 0),
    ],
)
def test_a_close_look_finds_a_rare_thing_that_the_label_map_and_a_rival_take(
    predictor, monkeypatch, lead, rest, count
):
    def leads(result, objects, over_all=False):
        assert [one.box for one in objects] == [box]
        return np.array([lead if over_all else 0.0])

    monkeypatch.setattr(ranking, 'run_ranker', lambda cues: np.zeros((len(cues['size']), 2)))
    monkeypatch.setattr('hyro_mmseg.inference.objects.boxes._look_alikes', lambda _: ['spoon'])
    predictor.detectors, predictor.looks.leads = Detectors(CPU), leads
    predictor.detectors.owl = ColourOwl()
    predictor.detectors.owl.detect = lambda pixels, words: (
        np.divide([box], [336, 224] * 2),
        np.where(np.equal(words, 'ladle'), 0.5, 0.9)[None],
    )
    before = scene(['ladle'], (box := (40, 60, 120, 150), RED, 1))
    result = predictor.find_objects(
        replace(before, vocabulary=Vocabulary.of(['ladle', *rest]).with_prompts(rest))
    )
    assert [one.box for one in result.objects] == [box] * count
    assert result.mask('ladle')[100, 80] == count


def test_the_members_of_a_group_speak_for_each_other(predictor, monkeypatch):
    def only_the_street(cues):
        return np.c_[0.5 * cues['from region'], np.ones(len(cues['size']))]

    monkeypatch.setattr(ranking, 'run_ranker', only_the_street)
    predictor.detectors = colour_detectors(house=RED)
    predictor.looks.leads = lambda result, objects: np.full(len(objects), -0.06)
    houses = ((40, 60, 120, 150), RED, 0), ((200, 60, 280, 150), RED, 0)
    apart, street = (
        scene(['house'], *houses),
        scene(['house'], ((20, 30, 310, 200), BLUE, 0), *houses),
    )
    assert [predictor.find_objects(one).counts['house'] for one in (apart, street)] == [0, 2]


@pytest.mark.parametrize(('name', 'score'), [('ladle', 0.85), ('dog', 0.9)])
def test_a_clean_mask_of_a_rare_word_beats_a_region_of_about_its_score(
    predictor, monkeypatch, name, score
):
    def region_first(cues):
        return np.c_[0.9 * cues['from region'] + 0.85 * cues['from detector'], cues['size'] * 0 + 1]

    monkeypatch.setattr(ranking, 'run_ranker', region_first)
    monkeypatch.setattr(ranking, '_CLEAN', 0.9)  # The stand-in for SAM gives every mask 0.95.
    predictor.detectors = colour_detectors(**{name: RED})
    before = scene([name], ((20, 30, 200, 200), GREEN, 0), ((40, 60, 120, 150), RED, 0))
    assert [one.score for one in predictor.find_objects(before).objects] == [score]


def test_a_body_part_keeps_every_pixel_that_the_label_map_gave_it(predictor):
    before = scene(['eye'], ((94, 54, 166, 146), GREEN, 0), ((100, 60, 160, 140), RED, 0))
    predictor.detectors = colour_detectors(eye=RED)
    result = predictor.find_objects(before)
    assert result.counts == {'eye': 1} and (result.labels == before.labels).all()


def test_faces_are_labelled_by_all_the_evidence_even_if_none_is_counted(predictor, monkeypatch):
    monkeypatch.setattr(ranking, 'run_ranker', lambda cues: np.zeros((len(cues['size']), 2)))
    missed, sure, doubtful = (20, 20, 60, 70), (100, 60, 160, 140), (220, 60, 300, 180)
    before = scene(['face'], (missed, RED, 1), (sure, BLUE, 0), (doubtful, BLUE, 0))
    before.confidence[60:140, 100:160] = 0.95
    assert (predictor.find_objects(before).labels == before.labels).all()  # with no detector
    predictor.detectors = colour_detectors(face=RED)
    result = predictor.find_objects(before)
    assert result.counts == {'face': 0}
    assert result.mask('face')[25:65, 30:50].all() and result.mask('face')[63:137, 103:157].all()
    assert not result.mask('face')[:, 200:].any()


def test_a_face_does_not_take_the_hair_in_its_box(predictor):
    before = scene(['face', 'hair'], ((100, 60, 160, 140), RED, 0), ((100, 60, 160, 80), RED, 1))
    predictor.detectors = colour_detectors(face=RED)
    assert (predictor.find_objects(before).mask('hair') == before.mask('hair')).all()


def test_each_word_goes_to_the_detector_that_knows_it(predictor):
    words = ['people', 'sofa', 'head', 'jacket', 'parked car', 'widget']
    vocabulary, both = predictor.vocabulary(words), colour_detectors(tuned_names=['widget'])
    (detr, closed), (owl, others) = both.searches(vocabulary, range(len(words)))
    assert (detr, owl) == (both.detr, both.owl)
    assert [search.words for search in closed.values()] == [['person'], ['couch']]
    assert [words[index] for index in others] == ['head', 'jacket', 'parked car']
    assert others[2].words == ['head'] and 'face' not in others[2].rivals
    assert 'blazer' in others[3].words
    assert {'shirt', 'dress'} < set(others[3].rivals) and 'coat' not in others[3].rivals


def test_a_detector_that_no_word_needs_is_not_loaded():
    some = Detectors(CPU)
    some.detr = ColourDetector()
    assert len(some.searches(Vocabulary.of(['dog', 'head']), [0])) == 1
    assert 'owl' not in vars(some)


def test_detr_agrees_with_transformers(tmp_path, monkeypatch):
    import transformers as hf

    stages = dict(embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], out_features=['stage2'])
    layers = dict(encoder_layers=1, decoder_layers=1, encoder_ffn_dim=8, decoder_ffn_dim=8)
    config = hf.DetrConfig(
        backbone_config=hf.ResNetConfig(**stages),
        **dict(backbone=None, use_timm_backbone=False, use_pretrained_backbone=False),  # for 5.0
        id2label={0: 'cat', 1: 'dog'},
        label2id={'cat': 0, 'dog': 1},
        d_model=16,
        num_queries=5,
        init_std=0.5,
        **layers,
    )
    theirs = hf.DetrForObjectDetection(config).eval()
    for moment in theirs.model.backbone.buffers():  # Otherwise its batch norms would do nothing.
        moment.uniform_(0.5, 1, generator=torch.Generator().manual_seed(len(moment)))
    theirs.save_pretrained(tmp_path)
    pixels = noise_photo(70, 100)[:64, :96]
    monkeypatch.setattr(detectors, '_DETR_PIXELS', 64 * 96)
    boxes, strengths = Detr(str(tmp_path), CPU).detect(pixels, ['dog'])

    processor = hf.DetrImageProcessor(do_resize=False)
    with torch.no_grad():
        outputs = theirs(**processor(pixels, return_tensors='pt'))
    expected = processor.post_process_object_detection(outputs, 0, [(1, 1)])[0]['boxes']
    np.testing.assert_allclose(boxes, expected.clamp(0, 1), atol=1e-4)
    np.testing.assert_allclose(strengths, outputs.logits[0].softmax(1)[:, [1]] ** 2, atol=1e-4)
    reduced = Detr(str(tmp_path), CPU, 'float16').detect(pixels, ['dog'])
    np.testing.assert_allclose(np.hstack(reduced), np.hstack([boxes, strengths]), atol=0.02)


def test_owl_agrees_with_transformers(tmp_path):
    import transformers as hf

    letters = 'abcdefghijklmnopqrstuvwxyz'
    pieces = ['!', *letters, *(f'{c}</w>' for c in letters), '<|startoftext|>', '<|endoftext|>']
    (tmp_path / 'vocab.json').write_text(json.dumps({p: i for i, p in enumerate(pieces)}))
    (tmp_path / 'merges.txt').write_text('#version: 0.2\n')
    sizes = dict(hidden_size=16, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
    config = hf.OwlViTConfig(
        text_config=dict(vocab_size=len(pieces), max_position_embeddings=32, **sizes),
        vision_config=dict(image_size=32, patch_size=8, **sizes),
        projection_dim=16,
    )
    theirs = hf.OwlViTForObjectDetection(config).eval()
    for weight in theirs.parameters():
        weight.data.normal_(std=0.2)
    theirs.save_pretrained(tmp_path)
    pixels, words = noise_photo()[:32, :32], ['cat', 'spotted dog']
    boxes, strengths = Owl(str(tmp_path), CPU).detect(pixels, words)

    tokenizer = hf.CLIPTokenizer.from_pretrained(tmp_path, pad_token='!')
    sentences = [f'a photo of a {word}' for word in words]
    text = tokenizer(sentences, padding='max_length', max_length=32, return_tensors='pt')
    processor = hf.OwlViTImageProcessor(do_resize=False)
    with torch.no_grad():
        outputs = theirs(**text, **processor(pixels, return_tensors='pt'))
    centres, sides = outputs.pred_boxes[0].chunk(2, 1)
    np.testing.assert_allclose(boxes[:, :2], (centres - sides / 2).clamp(0, 1), atol=1e-3)
    expected = (outputs.logits[0] - detectors._OWL_EVEN).sigmoid()
    np.testing.assert_allclose(strengths, expected, atol=1e-4)
    reduced = Owl(str(tmp_path), CPU, 'bfloat16').detect(pixels, words)
    np.testing.assert_allclose(np.hstack(reduced), np.hstack([boxes, strengths]), atol=0.02)
