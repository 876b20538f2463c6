import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from hyro_mmseg import IGNORE_INDEX, CosineHead, InputError, Vocabulary
from hyro_mmseg.models.segmentors.objective import Objective
from hyro_mmseg.models.segmentors.targets import Target
from tests.helpers import ADAPTER, sample_of, tiny_model

VOCABULARY = Vocabulary(tuple('abcde'), tuple('tuvwxyz'), (0, 1, 1, 1, 2, 3, 4))


def target_of(labels):
    return Target.of(sample_of(VOCABULARY, labels), VOCABULARY, IGNORE_INDEX)


@pytest.mark.parametrize(('count', 'prompts'), [(1, [2, 6]), (4, [2, 3, 4, 6])])
def test_top_prompts_are_the_true_classes_best_and_then_the_likeliest(count, prompts):
    labels = torch.tensor([[1, 4, IGNORE_INDEX]])
    target = target_of(labels).top_prompts(torch.tensor([3.0, 1, 6, 5, 7, 2, 0]), count)
    assert target.prompts.tolist() == prompts
    assert target.labels.tolist() == [[[0, target.num_classes - 1, IGNORE_INDEX]]]


def test_the_auxiliary_head_stands_in_for_the_classes_that_are_left_out():
    vocabulary = Vocabulary.from_names(list('abcdefg'))
    labels, head = torch.randint(2, (4, 4)), CosineHead()
    levels, text = [torch.randn(1, 8, 4, 4)], torch.randn(7, 8)
    whole = Target.of(sample_of(vocabulary, labels), vocabulary, IGNORE_INDEX)
    losses = Objective(top_prompts=3).losses(head, head, levels, text, whole, None)
    expected = F.cross_entropy(head(levels, text), labels[None])
    assert_close(losses, {'decode.loss': expected, 'aux.loss': expected})


def test_bad_settings():
    with pytest.raises(InputError, match='not both'):
        Objective(absent_classes=2, top_prompts=2)
    with pytest.raises(InputError, match='needs SoftmaxLoss'):
        tiny_model(ADAPTER, train_cfg=dict(top_prompts=2))
