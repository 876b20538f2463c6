"""Labelling photos with words from the tree of concepts."""

import numpy as np
import pytest
import torch
from mmseg.apis import inference_model, init_model
from PIL import Image

from hyro_mmseg import label_video
from hyro_mmseg.checkpoints import ModelFile
from hyro_mmseg.cli import main
from hyro_mmseg.deploy import export_onnx
from hyro_mmseg.inference import closer_look
from hyro_mmseg.inference.closer_look import choose_window, merge_closer
from hyro_mmseg.inference.scores import ScoreMaps
from hyro_mmseg.inference.tiles import Tile
from hyro_mmseg.inference.words.explanation import AbsentClasses
from hyro_mmseg.inference.words.query import embed
from hyro_mmseg.models import zero_shot
from hyro_mmseg.models.decode_heads.base import DROPPED_LOGIT
from hyro_mmseg.models.query import LOOSE_PART, PART, WHOLE
from hyro_mmseg.models.zero_shot import _behind_its_parts, _shared_among_parts
from tests.helpers import read_ids

WORDS = ['vehicle', 'animal', 'food', 'shoes']


@pytest.fixture
def photo(tmp_path):
    blocks = np.random.default_rng(0).integers(0, 256, (8, 10, 3), np.uint8)
    Image.fromarray(blocks).resize((160, 128), Image.NEAREST).save(tmp_path / 'a.png')
    return tmp_path / 'a.png'


def spot(rows, columns):
    first = torch.zeros(100, 100)
    first[rows, columns] = 0.4
    return ScoreMaps([1, 0], torch.stack([1 - first, first]))


def test_only_a_small_class_gets_a_closer_look():
    assert choose_window(spot(slice(90, 99), slice(0, 9)), [0], (400, 600)) == (200, 0, 400, 300)
    assert choose_window(spot(slice(50), slice(50)), [0], (400, 600)) is None
    assert choose_window(spot(slice(0), slice(0)), [0], (400, 600)) is None


def test_a_closer_look_changes_its_window_alone_and_fades_in():
    close = ScoreMaps([0, 1], torch.stack([torch.ones(8, 8), torch.zeros(8, 8)]))
    maps = merge_closer(spot(slice(0), slice(0)), close, Tile(200, 0, 400, 300), (400, 600)).maps
    assert maps[1, 99, 0] > 0.5 > maps[1, 50, 0] > 0
    assert not maps[1, :50].any() and not maps[1, :, 50:].any()
    torch.testing.assert_close(maps.sum(0), torch.ones(100, 100))


def test_places_keep_things_off_backdrops_and_parts_within_their_whole(predictor, monkeypatch):
    model = predictor.model
    monkeypatch.setattr(model.zero_shot, 'familiar', (2, 3))  # Nothing is familiar.
    vocabulary = predictor.vocabulary(['guitar', "dog's tail", 'crack'])
    places = embed(model, vocabulary).places
    seen = [model.zero_shot.prompts.index(word) for word in ('wall', 'dog', 'cat')]
    assert places[:, seen].tolist() == [[0, 1, 1], [0, 1, 0], [1, 1, 1]]


@torch.no_grad()
def test_the_head_decodes_a_few_prompts_and_one_of_every_class(predictor, photo):
    vocabulary, model = predictor.vocabulary(WORDS, background=True), predictor.model
    (features,) = predictor.encode(photo).features.values()
    logits = model.decode(features, embed(model, vocabulary))
    decoded = (logits != DROPPED_LOGIT).any(-1).any(-1)[0].nonzero()[:, 0].tolist()
    assert len(decoded) == len(vocabulary) + zero_shot._FURTHER_PROMPTS < len(vocabulary.prompts)
    assert len({vocabulary.class_of_prompt[prompt] for prompt in decoded}) == len(vocabulary)


def test_the_likeliest_part_gets_the_logit_of_its_whole(predictor):
    vocabulary = predictor.vocabulary(['bicycle', 'bicycle wheel', 'road'])
    (roles,) = embed(predictor.model, vocabulary).roles.T
    role_of = dict(zip(vocabulary.prompts, roles.tolist(), strict=True))
    prompts = ('bicycle', 'bicycle wheel', 'bicycle saddle', 'road')
    assert [role_of[prompt] for prompt in prompts] == [WHOLE, PART, PART, 0]

    logits, untrained = torch.randn(2, 1, len(roles), 4, 4)
    shared = _shared_among_parts(logits, untrained, roles)
    best, places = shared[:, roles == PART].max(1)
    torch.testing.assert_close(best, logits[:, roles == WHOLE].amax(1))
    assert torch.equal(places, untrained[:, roles == PART].argmax(1))
    assert torch.equal(shared[:, roles == 0], logits[:, roles == 0])


def test_a_head_is_asked_for_by_its_own_parts_unless_a_narrower_class_takes_them(predictor):
    assert {'head', 'face', 'hair', 'hat'} < set(predictor.vocabulary(['head']).prompts)
    head, face = map(predictor.vocabulary(['head', 'face']).prompts_of, (0, 1))
    assert 'hair' in head and 'eye' in face and not set(head) & set(face)


@pytest.mark.parametrize(
    ('words', 'has_person'),
    [(['jacket', 'shoes', 'bag'], True), (['face'], True), (['child', 'hat'], False)],
)
def test_the_background_has_the_person_who_has_the_part(predictor, words, has_person):
    vocabulary = predictor.vocabulary(words, background=True)
    assert ('person' in vocabulary.prompts_of(vocabulary.background)) == has_person


def test_the_parts_of_animals_are_no_rivals_of_clothes(predictor):
    rivals = predictor.vocabulary(['coat'], background=True).prompts_of(1)
    assert 'hair' in rivals and not {'fur', 'feather'} & {*rivals}


def test_a_persons_pixels_go_to_the_likeliest_part_and_a_coat_needs_no_person(predictor):
    vocabulary = predictor.vocabulary(['coat'], background=True)
    rows = [vocabulary.prompts.index(word) for word in ('person', 'coat', 'hair', 'wall')]
    roles = embed(predictor.model, vocabulary).roles[rows, 0]
    assert roles.tolist() == [WHOLE, LOOSE_PART, LOOSE_PART, 0]

    # The places show a worn coat, a coat on a hanger, a wall, and hair that was not decoded.
    logits = torch.tensor([[9, 0, 0, 9], [1, 5, 1, 1], [2, 0, 0, DROPPED_LOGIT], [3, 3, 3, 3]])
    untrained = torch.tensor([[0.0, 0, 0, 0], [4, 4, 4, 0], [0, 0, 0, 4], [0, 0, 0, 0]])
    shared = _shared_among_parts(logits[None, :, None], untrained[None, :, None], roles)
    assert _behind_its_parts(shared, roles).argmax(1).flatten().tolist() == [1, 1, 3, 0]


def test_a_synonym_has_the_prompts_of_the_name(predictor):
    human, person = (predictor.vocabulary([word], background=True) for word in ('human', 'person'))
    assert human.prompts == person.prompts


def test_every_route_takes_the_closer_look(predictor, photo, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(closer_look, '_SMALL', 0)
    without = predictor(photo, WORDS).labels
    monkeypatch.setattr(closer_look, '_SMALL', 2)
    expected = predictor(photo, WORDS).labels
    assert (expected != without).any()

    command = ['predict', str(photo), '--model', str(predictor.path), '--classes', *WORDS]
    assert main([*command, '--explain', '--out', str(tmp_path / 'out')]) == 0
    assert predictor.explain(WORDS) in capsys.readouterr().out
    (frame,) = label_video(predictor, [photo], WORDS)
    model = init_model(ModelFile.read(predictor.path).to_config(), str(predictor.path), 'cpu')
    model.vocabulary = predictor.vocabulary(WORDS)
    by_mmseg = inference_model(model, str(photo)).pred_sem_seg.data[0]
    for labels in (read_ids(tmp_path / 'out' / 'a.labels.png'), frame.labels, by_mmseg):
        np.testing.assert_array_equal(labels, expected)


@pytest.mark.slow
def test_onnx_holds_the_kinds_and_places(predictor, photo, tmp_path):
    from onnxruntime import InferenceSession

    words = [*WORDS, "dog's head"]
    session = InferenceSession(export_onnx(predictor, tmp_path / 'a.onnx', words))
    labels, _ = session.run(None, {'image': read_ids(photo)})
    assert (labels == predictor(photo, words, refine=False).labels).mean() >= 0.99


def test_the_explanation_has_each_reading_and_prompt(predictor):
    lines = predictor.explain(['Katze', "dog's tail", 'x|y'], background=True).splitlines()
    assert lines[:6] == [
        'Katze (translated as cat; 2 prompts)',
        '  cat, kitten',
        "dog's tail (read as tail, within dog; 1 prompt)",
        '  dog tail',
        'x (as written; 2 prompts)',
        '  x, y',
    ]
    assert lines[6].startswith('background (')


def test_a_word_that_finds_nothing_is_reported(predictor, photo, tmp_path, capsys):
    command = ['predict', str(photo), '--model', str(predictor.path), '--out', str(tmp_path / 'o')]
    assert main([*command, '--classes', 'cat', 'dog', '--threshold', '1']) == 0  # None is so sure.
    assert "warning: Not found in any photo: 'cat', 'dog'" in capsys.readouterr().err
    assert not AbsentClasses(predictor.vocabulary(WORDS)).warning('no photo at all')
