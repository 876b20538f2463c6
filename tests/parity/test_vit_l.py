"""CAT-Seg ViT-L/14, converted, against the output of the authors' own code."""

import numpy as np
import pytest
from mmseg.apis import inference_model

from hyro_mmseg import Vocabulary
from tests.parity import seeded
from tests.parity.released import DATA, converted_model

pytestmark = pytest.mark.slow


def test_the_whole_protocol(tmp_path):
    model, _ = converted_model('catseg_vit-l14', tmp_path)
    model.vocabulary = Vocabulary.from_names(['wall', 'sky', 'person'])
    result = inference_model(model, seeded.image(375, 500, 3)[..., ::-1])
    expected = np.load(DATA / 'catseg_vit-l14.expected.npz')
    np.testing.assert_allclose(result.seg_logits.data[:, ::8, ::8], expected['scores'], 0, 1e-5)
    assert (result.pred_sem_seg.data[0].numpy() == expected['labels']).mean() >= 0.999
