"""Asking by example. To the tiny model, shapes of one colour are alike."""

import gc
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

from hyro_mmseg import Example, InputError, Predictor, label_video
from hyro_mmseg.inference.examples.example import sample_of
from hyro_mmseg.inference.examples.matching import Match
from hyro_mmseg.inference.examples.names import Namer
from hyro_mmseg.inference.examples.patches import Patches
from tests.sams import ColourSam

RED, GREEN, PINK, BLUE = (230, 20, 20), (20, 200, 20), (250, 70, 90), (20, 40, 160)
A, B, C = (0, 0, 36, 36), (60, 60, 96, 96), (0, 60, 36, 96)


def inside(box, shape=(96, 96)):
    mask = np.zeros(shape, bool)
    mask[box[1] : box[3], box[0] : box[2]] = True
    return mask


def scene(*shapes, shape=(96, 96)):
    pixels = np.full((*shape, 3), BLUE, np.uint8)
    for colour, box in shapes:
        pixels[inside(box, shape)] = colour
    return pixels


def covers(result, *boxes, name='item 7'):
    """Whether a class has those boxes and little else."""
    found = result.labels == result.names.index(name)
    wanted = np.any([inside(box, found.shape) for box in boxes], 0)
    return (found & wanted).sum() > 0.8 * (found | wanted).sum()


SHOWN, OTHER = scene((RED, A), (GREEN, B)), scene((RED, B), (GREEN, C))


@pytest.fixture(autouse=True)
def _sam(monkeypatch):
    monkeypatch.setattr(Predictor, 'sam', ColourSam())


@pytest.fixture
def mine():
    return {'item 7': [Example(SHOWN, mask=inside(A))]}


def test_every_way_of_marking_carries_over_to_another_photo(predictor, tmp_path):
    Image.fromarray(inside(A)).save(tmp_path / 'mask.png')
    cut_out = np.dstack([SHOWN, 255 * inside(A).view(np.uint8)])
    for example in (
        Example(SHOWN, box=A),
        Example(SHOWN, points=[(10, 10)]),
        Example(SHOWN, mask=tmp_path / 'mask.png'),
        Example(SHOWN, mask=predictor.select(SHOWN, box=A)),
    ):
        assert covers(predictor(OTHER, {'item 7': example}, background=True), B)
    assert predictor(OTHER, {'item 7': Example(cut_out)}).labels[80, 80] == 0


def test_a_photo_without_the_thing_gives_nothing(predictor, mine):
    result = predictor(scene((GREEN, A)), mine)
    assert result.areas == {'item 7': 0, 'background': 1}


def test_a_close_look_at_the_best_piece_tells_whether_a_find_has_the_examples_name():
    def embed(pixels, one, least):
        colour = np.median(pixels[one.mask], axis=0)
        return torch.tensor([colour[0] > 128, colour[1] > 128]).float()

    looks = mock.Mock(embed=mock.Mock(side_effect=embed))
    namer, example = Namer(20 * torch.eye(2), looks), sample_of(SHOWN, inside(A))
    alike = Patches(*[torch.tensor([1.0, 0.0]).expand(1, 64, 2)] * 4)

    def doubt(red, green):
        shares = torch.tensor(red * inside(B) + green * inside(C))[6::12, 6::12].float()
        return namer.doubt(OTHER, alike, [example], {example.hashes[0]: alike}, shares.view(1, 64))

    assert float(doubt(red=1.0, green=0.8)) == pytest.approx(0, abs=1e-4)
    assert float(doubt(red=0.8, green=1.0)) == 1
    assert looks.embed.call_count == 3  # The example is looked at once.


@pytest.mark.parametrize(
    ('score', 'overlap', 'doubt', 'is_asked', 'is_found'),
    [
        (0.6, 0.9, 0.1, True, True),
        (0.6, 0.9, 0.8, True, False),
        (0.6, 0.2, 0.8, False, True),
        (0.1, 0.9, 0.0, False, False),
    ],
)
def test_only_a_middling_find_of_a_part_needs_the_right_name(
    score, overlap, doubt, is_asked, is_found
):
    ask, patches = mock.Mock(return_value=doubt), torch.tensor([[[score], [0.0]]])
    logits = Match(torch.ones(1), (), overlap).logits(patches, torch.eye(2)[None], ask)
    assert (ask.called, (logits[0] > 0).tolist()) == (is_asked, [is_found, False])


def test_unmarked_twins_are_found_and_counted_whatever_the_name(predictor):
    twins = scene((RED, A), (RED, B), (GREEN, C))
    result = predictor(twins, {'sky': Example(twins, box=A)}, objects=True)
    assert covers(result, A, B, name='sky')
    assert result.counts == {'sky': 2}


def test_a_negative_example_removes_a_look_alike(predictor, mine):
    photo = scene((RED, A), (PINK, B))
    assert covers(predictor(photo, mine), A, B)
    mine['item 7'].append(Example(scene((PINK, C)), box=C, negative=True))
    assert covers(predictor(photo, mine), A)


def test_a_negative_example_takes_pixels_from_a_word(predictor):
    words = {'cat': 'cat', 'grass': 'grass'}
    name = predictor(OTHER, words).names[predictor(OTHER, words).labels[80, 80]]
    result = predictor(OTHER, words | {name: [name, Example(SHOWN, box=A, negative=True)]})
    assert result.names[result.labels[80, 80]] != name


@pytest.mark.parametrize('options', [{}, {'refine': False, 'scores': True}])
def test_words_beside_an_example_keep_their_order_and_their_pixels(predictor, mine, options):
    plain = predictor(OTHER, ['cat', 'grass'], background=True, **options)
    result = predictor(OTHER, ['cat', mine, 'grass'], background=True, **options)
    assert result.names == ['cat', 'item 7', 'grass', 'background']
    assert result.vocabulary.senses[0] == plain.vocabulary.senses[0] is not None
    assert covers(result, B)
    names = [np.array(one.names)[one.labels][:48, :48] for one in (plain, result)]
    assert (names[0] == names[1]).mean() > 0.9


def test_tiles_and_frames_are_labelled_too(predictor, mine):
    box = 132, 24, 168, 60
    assert covers(predictor(scene((RED, box), shape=(96, 240)), mine, tile=96), box)
    frames = list(label_video(predictor, [OTHER] * 3, mine))
    assert [covers(frame, B) for frame in frames] == [True] * 3


def test_a_photo_is_encoded_once_for_all_its_examples_and_all_calls(predictor, mine):
    mine['item 8'] = [Example(SHOWN, mask=inside(B))]
    photo = predictor.encode(OTHER)
    with mock.patch.object(predictor.model, 'encode', wraps=predictor.model.encode) as encode:
        results = [predictor(photo, mine, background=True) for _ in range(2)]
    assert encode.call_count == 1
    assert covers(results[1], B)
    assert covers(results[1], C, name='item 8')


def test_a_speck_in_a_large_photo_is_seen_from_closer(predictor):
    box, shape = (2000, 900, 2060, 960), (1500, 2400)
    example = Example(scene((RED, box), shape=shape), mask=inside(box, shape))
    (sample,) = predictor.query({'item 7': example}).examples.samples[0]
    assert sample.pixels.shape == (480, 480, 3)
    assert (sample.pixels == RED).all(2).sum() == 60 * 60


def test_a_vocabulary_is_refused_once_its_examples_are_gone(predictor):
    example = Example(scene((RED, C)), box=C)
    vocabulary = predictor(OTHER, {'item 7': example}).vocabulary
    assert covers(predictor(OTHER, vocabulary), B)
    del example
    gc.collect()
    with pytest.raises(InputError, match='Give the examples again'):
        predictor(OTHER, vocabulary)


def test_bad_examples_are_refused(predictor, mine):
    for example, message in (
        (Example(SHOWN), 'Say where the thing is'),
        (Example(SHOWN, box=(200, 0, 300, 50)), 'around some of the photo'),
        (Example(SHOWN, points=[(5, 96)]), 'outside the photo'),
        (Example(SHOWN, points=[]), 'Give a point'),
        (Example(SHOWN, mask=np.zeros((96, 96))), 'Nothing is marked'),
        (Example(SHOWN, mask=np.ones((5, 5))), r'shape \(5, 5\)'),
        (Example('missing.jpg', box=A), r'missing\.jpg'),
    ):
        with pytest.raises(InputError, match=f"Example 2 of 'item 7': .*{message}"):
            predictor(OTHER, {'item 7': [*mine['item 7'], example]})
    for classes, message in (
        ({'item': Example(SHOWN, box=A, negative=True)}, 'only negative'),
        ({'background': mine['item 7']}, 'takes no examples'),
        (mine['item 7'], 'needs the name of its class'),
    ):
        with pytest.raises(InputError, match=message):
            predictor(OTHER, classes)
    with pytest.raises(InputError, match='not both'):
        Example(SHOWN, box=A, mask=inside(A))
    with pytest.raises(InputError, match='Only words'):  # as ONNX export asks
        predictor.vocabulary(mine)
