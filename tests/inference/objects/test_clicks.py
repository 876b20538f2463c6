"""``Predictor.select``, and the SAM behind it."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from hyro_mmseg import InputError, Predictor
from hyro_mmseg.inference.objects.sam import Role, Sam
from hyro_mmseg.results.instance import Instance
from tests.helpers import noise_photo

COAT, TROUSERS, BOTH = (40, 8, 80, 32), (40, 32, 80, 56), (40, 8, 80, 56)


@pytest.fixture
def photo():
    pixels = np.zeros((64, 128, 3), np.uint8)
    pixels[8:32, 40:80], pixels[32:56, 40:80] = (250, 0, 0), (0, 0, 250)
    return pixels


def test_each_click_corrects_the_last_result_and_the_photo_is_encoded_once(predictor, photo):
    encoded = predictor.encode(photo)
    with mock.patch.object(predictor.sam, 'encode', wraps=predictor.sam.encode) as encode:
        first = predictor.select(encoded, [(60, 10)])
        second = predictor.select(encoded, [(60, 50)], previous=first)
        third = predictor.select(encoded, exclude=[(50, 20)], previous=second)
    assert [first.box, second.box, third.box] == [COAT, BOTH, TROUSERS]
    assert encode.call_count == 1


def test_a_box_may_reach_outside_the_photo(predictor, photo):
    assert predictor.select(photo, box=(38, 30, 82, 70)).box == TROUSERS


def test_any_object_can_be_corrected_and_keeps_its_class(predictor, photo):
    person = replace(Instance.from_mask(photo.any(2), 'person', 4), track_id=9)
    corrected = predictor.select(photo, exclude=[(60, 44)], previous=person)
    assert corrected.box == COAT
    assert (corrected.name, corrected.label, corrected.track_id) == ('person', 4, 9)
    assert predictor.select(photo, exclude=[(60, 10)], previous=corrected).area == 0


@pytest.mark.parametrize(
    ('prompt', 'message'),
    [
        ({}, 'Give a point on the object'),
        ({'exclude': [(1, 1)]}, 'Give a point on the object'),
        ({'points': [(10, 100)]}, 'x=10, y=100 is outside the photo, which is 128 pixels wide'),
        ({'points': (10, 10)}, r'points is a list of \(x, y\)'),
        ({'points': [(1, float('nan'))]}, r'points is a list of \(x, y\)'),
        ({'points': [(1, 1)] * 201}, 'the limit is 200'),
        ({'box': (50, 50, 20, 20)}, r'box is \(left, top, right, bottom\)'),
        ({'previous': Instance.from_mask(np.ones((2, 2), bool), 'cat')}, 'another size'),
    ],
)
def test_bad_prompts(predictor, photo, prompt, message):
    with pytest.raises(InputError, match=message):
        predictor.select(photo, **prompt)


@pytest.mark.parametrize('roles', [[Role.INSIDE], [Role.TOP_LEFT, Role.BOTTOM_RIGHT]])
def test_sam_agrees_with_transformers_at_its_own_size(tiny_sam, roles):
    import transformers as hf

    processor = getattr(hf, 'Sam2ImageProcessor', None) or hf.Sam2ImageProcessorFast  # in 5.0
    sam, pixels = Sam(tiny_sam, torch.device('cpu')), noise_photo(130, 130)[:128, :128]
    places = np.array([[[20.0, 30], [90, 100]]])[:, : len(roles)]
    ours = sam.decode(sam.encode(pixels, (128, 128)), (places + 0.5) / 128, roles)

    inputs = processor(do_resize=False)(pixels, return_tensors='pt').pixel_values
    given = torch.tensor(places).float()
    prompt = {'input_boxes': given.view(1, 1, 4)} if roles[1:] else {'input_points': given[None]}
    with torch.no_grad():
        theirs = hf.Sam2Model.from_pretrained(tiny_sam)(
            inputs, multimask_output=len(roles) == 1, **prompt
        )
    expected = theirs.pred_masks[0].numpy()
    assert np.abs(ours.logits - expected).max() < 1e-4 * np.abs(expected).max()


def test_the_feature_maps_are_those_of_transformers_with_any_biases(tiny_sam):
    sam, image = (
        Sam(tiny_sam, torch.device('cpu'), 'float32'),
        torch.arange(3 * 64 * 96).sin().view(1, 3, 64, 96),
    )
    encoder, decoder = sam._model.vision_encoder, sam._model.mask_decoder
    with torch.no_grad():
        for conv in (*encoder.neck.convs, decoder.conv_s0, decoder.conv_s1):
            conv.bias.copy_(torch.arange(len(conv.bias)).cos())
        fine, middle, coarse = encoder(image).fpn_hidden_states
        expected = decoder.conv_s0(fine), decoder.conv_s1(middle), coarse
        torch.testing.assert_close(sam._feature_maps(image), expected)


def test_sam_is_loaded_only_when_needed_and_must_be_a_sam(default_model, towers):
    predictor = Predictor(default_model, sam=towers['image_model'])
    assert predictor(noise_photo(), ['cat', 'sky']).objects is None
    with pytest.raises(InputError, match=r'is a model of type dinov2\. Name a SAM 2 model'):
        predictor(noise_photo(), ['cat', 'sky'], objects=True)


def test_clicks_in_one_call_give_what_they_give_one_by_one(default_model, tiny_sam):
    predictor = Predictor(default_model, sam=tiny_sam)
    encoded, selected = predictor.encode(noise_photo()), None
    for prompt in ({'points': [(10, 10)]}, {'points': [(30, 20)]}, {'exclude': [(40, 5)]}):
        selected = predictor.select(encoded, **prompt, previous=selected)
    at_once = predictor.select(encoded, [(10, 10), (30, 20)], [(40, 5)])
    np.testing.assert_array_equal(at_once.logits, selected.logits)
