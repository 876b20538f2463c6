"""The metric, and scoring several benchmarks in one run."""

from hyro_mmseg.evaluation.benchmarks_loop import BenchmarksLoop
from hyro_mmseg.evaluation.metric import OpenVocabIoUMetric

__all__ = ['BenchmarksLoop', 'OpenVocabIoUMetric']
