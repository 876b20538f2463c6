"""The detectors, and the boxes that they add to the label map."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from hyro_mmseg import IGNORE_INDEX, Prediction, Vocabulary
from hyro_mmseg.inference.objects import detectors, ranking
from hyro_mmseg.inference.objects.boxes import NO_BOXES, Boxes, Detectors
from hyro_mmseg.inference.objects.candidates import Candidates, Origin, boxes_around
from hyro_mmseg.inference.objects.detectors import Detr, Owl
from hyro_mmseg.inference.objects.sam import to_logits
from hyro_mmseg.inference.objects.views import share_out
from hyro_mmseg.inference.words.background import scene_words
from hyro_mmseg.results.instance import Instance
from tests.helpers import noise_photo
from tests.sams import ColourSam, rank_by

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


class FixedLooks:
    """Gives each object the lead that a function of it returns."""

    def __init__(self, lead):
        self.embed = lambda pixels, one: torch.tensor([lead(one)] * 2)

    def leads(self, vocabulary, seen, labels):
        return seen.numpy()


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
        return np.c_[0.7 + cues['size'] / 100, np.ones(len(cues['size']))]

    rank_by(monkeypatch, largest_first)
    houses = ((40, 60, 120, 150), RED, 0), ((200, 60, 280, 150), RED, 0)
    before = scene(['house'], ((36, 56, 284, 154), BLUE, 0), *houses)
    assert predictor.find_objects(before).counts == {'house': 1}
    predictor.detectors = colour_detectors(house=RED)
    boxes = {one.box for one in predictor.find_objects(before).objects}
    assert {box for box, _, _ in houses} <= boxes


def test_the_members_of_a_group_are_its_objects_and_the_rest_is_not(predictor, monkeypatch):
    def only_the_street(cues):
        return np.c_[0.7 * cues['from region'], np.ones(len(cues['size']))]

    rank_by(monkeypatch, only_the_street)
    houses = ((40, 60, 120, 150), RED, 0), ((200, 60, 280, 150), RED, 0)
    predictor.detectors = colour_detectors(house=RED)
    result = predictor.find_objects(scene(['house'], ((20, 30, 310, 200), BLUE, 0), *houses))
    assert [one.box for one in result.objects] == [box for box, _, _ in houses]
    assert result.mask('house').sum() == 2 * 80 * 90


def test_a_stray_piece_of_a_group_does_not_displace_its_members(predictor, monkeypatch):
    def street_then_clicks(cues):
        scores = 0.6 * cues['from region'] + 0.45 * cues['from first_of_point']
        return np.c_[scores, np.ones(len(scores))]

    rank_by(monkeypatch, street_then_clicks)
    houses = ((40, 60, 120, 150), RED, 0), ((200, 60, 280, 150), RED, 0)
    predictor.detectors = colour_detectors(house=RED)
    result = predictor.find_objects(scene(['house'], ((20, 30, 310, 200), BLUE, 0), *houses))
    assert {one.box: one.score for one in result.objects if one.score > 0.5} == {
        box: 0.6 for box, _, _ in houses
    }


def chosen_in_a_street(monkeypatch, masks, scores):
    """The first mask is the label map's region, and the others are of OWL-ViT's best boxes."""
    before = replace(scene(['house']), labels=np.zeros((112, 168), int), things=(0,))
    (view,) = share_out(before, [Instance.from_mask(masks[0], 'house', 0)], NO_BOXES, (112, 168))
    strengths, zeros = np.array([0.3, 0.29, 0.28]), np.zeros(4, int)
    boxes = Boxes(boxes_around(masks[1:]), zeros[1:], strengths, zeros[1:], np.ones(3, bool))
    origins = np.array([Origin.REGION, *[Origin.DETECTOR] * 3])
    candidates = Candidates(
        to_logits(masks), zeros, zeros + 0.9, origins, np.arange(4) - 1, np.zeros((0, 2), int)
    )
    rank_by(monkeypatch, lambda cues: np.c_[scores, np.ones(4)])
    features = ColourSam().encode(before.image, (448, 672))
    return ranking.rank(candidates, view._replace(boxes=boxes), features, {}).chosen.tolist()


def test_a_weaker_box_that_runs_into_a_member_of_a_group_is_no_object(monkeypatch):
    street, house, other, lawn = masks = np.zeros((4, 112, 168), bool)
    street[10:100, 10:160], house[50:80, 20:60], other[50:80, 100:140] = True, True, True
    lawn[25:56, 20:60] = True
    assert chosen_in_a_street(monkeypatch, masks, [0.6] * 4) == [1, 2]


@pytest.mark.parametrize(('score', 'chosen'), [(0.7, [1, 2]), (0.9, [3])])
def test_a_thing_that_is_sure_is_not_split_into_its_parts(monkeypatch, score, chosen):
    region, left, right, whole = masks = np.zeros((4, 112, 168), bool)
    region[10:100, 10:160], whole[14:96, 14:156] = True, True
    left[50:80, 20:60], right[50:80, 100:140] = True, True
    assert chosen_in_a_street(monkeypatch, masks, [0.5, 0.4, 0.4, score]) == chosen


@pytest.mark.parametrize(
    ('name', 'score', 'count'), [('bag', 0.5, 1), ('bag', 0.8, 2), ('eye', 0.5, 2), ('dog', 0.5, 2)]
)
def test_a_close_look_turns_down_a_doubtful_object(predictor, monkeypatch, name, score, count):
    def boxes_only(cues):
        return np.c_[score * cues['from detector'], np.ones(len(cues['size']))]

    rank_by(monkeypatch, boxes_only)
    predictor.detectors = colour_detectors(**{name: RED})
    predictor.looks = FixedLooks(lambda one: -0.06 if one.box[0] < 100 else -0.01)
    things = ((40, 60, 120, 150), RED, 0), ((200, 60, 280, 150), RED, 0)
    result = predictor.find_objects(scene([name], *things))
    assert [one.box for one in result.objects] == [box for box, _, _ in things[-count:]]
    expected, rows = (
        scene([name], *things[-count:]),
        np.r_[:60, 61:149, 150:224],
    )  # Corners are round.
    np.testing.assert_array_equal(result.labels[rows], expected.labels[rows])


def asked_with(rest, before):
    vocabulary = Vocabulary.of([before.names[0], *rest]).with_prompts(rest)
    return replace(before, vocabulary=vocabulary)


@pytest.mark.parametrize(('lead', 'copies', 'count'), [(0.05, 1, 1), (0.05, 3, 3), (-0.05, 1, 0)])
def test_a_look_finds_rare_things_that_the_label_map_and_a_rival_take(
    predictor, monkeypatch, lead, copies, count
):
    boxes = [[120, 60, 200, 150], [20, 60, 100, 150], [220, 60, 300, 150]][:copies]
    monkeypatch.setattr('hyro_mmseg.inference.objects.boxes._look_alikes', lambda _: ['spoon'])
    predictor.detectors, predictor.looks = Detectors(CPU), FixedLooks(lambda one: lead)
    predictor.detectors.owl = ColourOwl()
    predictor.detectors.owl.detect = lambda pixels, words: (
        np.divide(boxes, [336, 224] * 2),
        np.where(np.equal(words, 'ladle'), np.c_[[0.6, 0.5, 0.45][:copies]], 0.8),
    )
    before = scene(['ladle'], *((box, RED, 1) for box in boxes))
    result = predictor.find_objects(asked_with({'background': scene_words()}, before))
    found = [one.box for one in result.objects]
    np.testing.assert_allclose(found, sorted(boxes[:count]), rtol=0, atol=1 if copies > 1 else 0)
    assert result.mask('ladle')[100, 160] == bool(count)


@pytest.mark.parametrize(
    ('name', 'rest', 'looks'),
    [
        ('ladle', {'background': scene_words()}, True),
        ('ladle', {'background': ['background']}, False),
        ('ladle', {'wall': ['wall']}, False),
        ('dog', {'background': scene_words()}, False),
        ('eye', {'background': scene_words()}, False),
    ],
)
def test_the_ranker_gets_a_look_only_at_a_rare_word_with_many_rivals(
    predictor, monkeypatch, name, rest, looks
):
    def if_the_looks_agree(cues):
        agree = (cues['lead in the view'] < 0) & (cues['lead in its best box'] > 0)
        return np.c_[0.9 * agree, np.ones(len(agree))]

    rank_by(monkeypatch, if_the_looks_agree)
    predictor.detectors, box = colour_detectors(**{name: RED}), (40, 60, 120, 152)
    predictor.looks = FixedLooks(lambda one: {box: 0.05, (0, 0, 336, 224): -0.05}[one.box])
    result = predictor.find_objects(asked_with(rest, scene([name], (box, RED, 1))))
    assert [one.box for one in result.objects] == [box] * looks


def test_the_members_of_a_group_speak_for_each_other(predictor, monkeypatch):
    def only_the_street(cues):
        return np.c_[0.5 * cues['from region'], np.ones(len(cues['size']))]

    rank_by(monkeypatch, only_the_street)
    predictor.detectors = colour_detectors(house=RED)
    predictor.looks = FixedLooks(lambda one: -0.06)
    houses = ((40, 60, 120, 150), RED, 0), ((200, 60, 280, 150), RED, 0)
    apart, street = (
        scene(['house'], *houses),
        scene(['house'], ((20, 30, 310, 200), BLUE, 0), *houses),
    )
    assert [predictor.find_objects(one).counts['house'] for one in (apart, street)] == [0, 2]


@pytest.mark.parametrize(('name', 'count'), [('ladle', 1), ('dog', 0)])
def test_sam_gives_further_masks_for_the_best_box_of_a_rare_word(
    predictor, monkeypatch, name, count
):
    rank_by(monkeypatch, lambda cues: 0.9 * np.c_[(cues['from best_box'],) * 2])
    predictor.detectors = colour_detectors(**{name: RED})
    things = ((40, 60, 120, 150), RED, 1), ((200, 60, 280, 150), RED, 1)
    assert predictor.find_objects(scene([name], *things)).counts == {name: count}


def test_a_body_part_keeps_every_pixel_that_the_label_map_gave_it(predictor):
    before = scene(['eye'], ((94, 54, 166, 146), GREEN, 0), ((100, 60, 160, 140), RED, 0))
    predictor.detectors = colour_detectors(eye=RED)
    result = predictor.find_objects(before)
    assert result.counts == {'eye': 1} and (result.labels == before.labels).all()


def test_faces_are_labelled_by_all_the_evidence_even_if_none_is_counted(predictor, monkeypatch):
    rank_by(monkeypatch, lambda cues: np.zeros((len(cues['size']), 2)))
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
