"""Tuning a model on a few labelled photos, and distilling one on unlabelled photos."""

from hyro_mmseg.tuning._distiller import Distiller
from hyro_mmseg.tuning.tuner import TuningResult, tune, tune_predictor

__all__ = ['Distiller', 'TuningResult', 'tune', 'tune_predictor']
