"""Open-vocabulary semantic segmentation for MMSegmentation. Importing registers every component.

Import this package before ``mmseg.models`` or ``mmseg.apis``: without compiled mmcv, they import
only once :mod:`hyro_mmseg.compat` has run.
"""

from hyro_mmseg import _aliases, compat  # noqa: F401

# isort: split
from hyro_mmseg import apis, checkpoints, datasets, engine, evaluation, models
from hyro_mmseg.apis import Prediction, Predictor, save_predictions
from hyro_mmseg.errors import InputError
from hyro_mmseg.geometry import HyRoTransform
from hyro_mmseg.models import (
    CATSegHead,
    CLIPBackbone,
    CosineHead,
    HyRoNeck,
    OpenVocabSegmentor,
    PairedBackbone,
    ResidualCATSegHead,
    SigLIPBackbone,
)
from hyro_mmseg.tuning import tune
from hyro_mmseg.video import label_live, label_video
from hyro_mmseg.vocabulary import IGNORE_INDEX, Vocabulary

__all__ = [
    'IGNORE_INDEX',
    'CATSegHead',
    'CLIPBackbone',
    'CosineHead',
    'HyRoNeck',
    'HyRoTransform',
    'InputError',
    'OpenVocabSegmentor',
    'PairedBackbone',
    'Prediction',
    'Predictor',
    'ResidualCATSegHead',
    'SigLIPBackbone',
    'Vocabulary',
    'apis',
    'checkpoints',
    'compat',
    'datasets',
    'engine',
    'evaluation',
    'label_live',
    'label_video',
    'models',
    'save_predictions',
    'tune',
]
