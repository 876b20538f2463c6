"""Tuning a model on a few labelled photos, in minutes on a CPU."""

from hyro_mmseg.tuning.tuner import TuningResult, tune, tune_predictor

__all__ = ['TuningResult', 'tune', 'tune_predictor']
