"""The predictor, and the pictures and files made from predictions and from data sets."""

from hyro_mmseg._drawing import draw_overlay
from hyro_mmseg._prediction import Prediction
from hyro_mmseg.apis.data_report import DataReport
from hyro_mmseg.apis.output_folder import save_predictions
from hyro_mmseg.apis.predictor import Predictor
from hyro_mmseg.apis.saving import SavePredictionsHook, save_labels

__all__ = [
    'DataReport',
    'Prediction',
    'Predictor',
    'SavePredictionsHook',
    'draw_overlay',
    'save_labels',
    'save_predictions',
]
