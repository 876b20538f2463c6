import numpy as np
import pytest

from hyro_mmseg import Predictor
from tests.sams import ColourSam


@pytest.fixture
def predictor(default_model):
    """Its SAM takes each patch of one colour for an object, and its close look has no opinion."""
    predictor = Predictor(default_model)
    predictor.sam = ColourSam()
    predictor.looks.leads = lambda vocabulary, seen, labels: np.zeros((len(labels), 2))
    return predictor
