"""Choosing the objects that a description means."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from hyro_mmseg import Predictor, Vocabulary
from hyro_mmseg.cli import main
from hyro_mmseg.inference.objects.looks import Looks
from hyro_mmseg.inference.scores import LabelMap
from hyro_mmseg.results.instance import Instance
from tests.sams import ColourSam

RED, WHITE, BLUE, GRASS = (250, 0, 0), (250, 250, 250), (0, 0, 250), (20, 160, 20)
DOGS = [(20, 90, 70, 150), (120, 60, 200, 200), (250, 40, 300, 80)]
BALL = (260, 100, 290, 130)


def park():
    photo = np.full((224, 336, 3), GRASS, np.uint8)
    for (left, top, right, bottom), colour in zip(
        [*DOGS, BALL], [RED, WHITE, RED, BLUE], strict=True
    ):
        photo[top:bottom, left:right] = colour
    return photo


@pytest.fixture(autouse=True)
def _see_colours(monkeypatch):
    """Red and white shapes are dogs, a blue one is a ball, and a look tells their colours."""

    def label_features(model, features, photo, query, protocol):
        words, labels = query.vocabulary, torch.zeros(photo.shape[1:], dtype=torch.long)
        labels += words.background
        for name, where in (('dog', photo[0] > 200), ('ball', (photo[2] > 200) & (photo[0] < 200))):
            if name in words.names:
                labels[where] = words.names.index(name)
        scores = torch.eye(len(words))[labels].movedim(2, 0) if protocol.keep_scores else None
        return LabelMap(labels, torch.full(labels.shape, 0.95), scores)

    def cosines(pixels, objects, phrases):
        colours = {'red': RED, 'white': WHITE, 'blue': BLUE}
        named = next((rgb for name, rgb in colours.items() if name in phrases[0]), None)
        seen = [tuple(np.median(pixels[one.mask], axis=0)) for one in objects]
        gains = [0.01 if named is None else 0.05 if rgb == named else -0.05 for rgb in seen]
        return np.array([[[gain, 0]] * 2 for gain in gains])

    monkeypatch.setattr('hyro_mmseg.inference.predictor.label_features', label_features)
    monkeypatch.setattr(Predictor, 'sam', ColourSam())
    monkeypatch.setattr(Predictor, 'looks', SimpleNamespace(cosines=cosines))


def dogs_in(mask):
    return [n for n, (left, top, _, _) in enumerate(DOGS) if mask[top + 9, left + 9]]


@pytest.mark.parametrize(
    ('phrase', 'meant'),
    [
        ('the left dog', [0]),
        ('the dog on the right', [2]),
        ('the middle dog', [1]),
        ('second dog from the right', [1]),
        ('the fifth dog', []),
        ('the smallest dog', [2]),
        ('the nearest dog', [1]),
        ('the two biggest dogs', [0, 1]),
        ('the white dog', [1]),
        ('red dogs', [0, 2]),
        ('the largest red dog', [0]),
        ('the dog that is not red', [1]),
        ('the blue dog', []),
        ('the dog next to the ball', [2]),
        ('the dog next to the white dog', [0]),
        ('the left cat', []),
    ],
)
def test_a_description_labels_what_it_means_and_nothing_else(predictor, phrase, meant):
    result = predictor(park(), [phrase])
    assert dogs_in(result.mask(phrase)) == meant and result.objects is None
    area = sum((DOGS[n][2] - DOGS[n][0]) * (DOGS[n][3] - DOGS[n][1]) for n in meant)
    assert result.mask(phrase).sum() == pytest.approx(area, rel=0.05)


def test_a_described_object_leaves_the_class_of_its_noun(predictor):
    classes = ['dog', 'the left dog', 'red dogs']
    result = predictor(park(), classes, objects=True, scores=True)
    assert result.counts == dict.fromkeys(classes, 1)
    assert [dogs_in(result.mask(name)) for name in classes] == [[1], [0], [2]]
    assert (result.scores.argmax(0) == result.labels)[result.mask('the left dog')].all()


def test_the_command_takes_a_description_without_a_warning(default_model, tmp_path, capsys):
    Image.fromarray(park()).save(photo := tmp_path / 'park.png')
    arguments = ['--classes', 'the left dog', '--background', '--out', str(tmp_path / 'out')]
    assert not main(['predict', str(photo), *arguments])
    assert 'warning' not in capsys.readouterr().err
    assert dogs_in(np.array(Image.open(tmp_path / 'out/park.labels.png')) == 0) == [0]


@torch.no_grad()
def test_a_look_at_a_whole_picture_is_the_embedding_that_siglip_gives_it(predictor, towers):
    import transformers

    siglip = transformers.SiglipModel.from_pretrained(
        towers['image_model'].replace('/image', '/siglip')
    ).vision_model
    side = siglip.config.image_size
    pixels = np.random.default_rng(0).integers(256, size=(1, side, side, 3), dtype=np.uint8)
    theirs = siglip(torch.tensor(pixels).permute(0, 3, 1, 2) / 127.5 - 1).pooler_output
    looks, whole = Looks(predictor.model), np.ones((side, side), np.float32)
    assert torch.cosine_similarity(looks.encode(pixels, whole), theirs) > 0.9999
    assert not torch.equal(looks.encode(pixels, np.triu(whole)), looks.encode(pixels, whole))

    speck = Instance.from_mask(np.pad([[True]], ((0, 223), (335, 0))), 'dog')
    assert np.isfinite(looks.cosines(park(), [speck], ['red dog', 'dog'])).all()


@torch.no_grad()
def test_a_lead_is_over_the_best_other_word_and_over_the_best_unlike_one(predictor):
    vocabulary = Vocabulary.of(['dog|puppy', 'ball', 'wolf'])
    text = torch.nn.functional.normalize(predictor.model.embed_prompts(vocabulary.prompts))
    _, puppy, ball, wolf = (text @ text[1]).tolist()
    expected = [
        [puppy - max(ball, wolf), puppy - ball],
        [ball - puppy] * 2,
        [wolf - puppy, wolf - ball],
    ]
    leads = Looks(predictor.model).leads(vocabulary, text[[1, 1, 1]], [0, 1, 2])
    np.testing.assert_allclose(leads, expected, atol=1e-5)
