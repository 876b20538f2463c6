"""Hooks, loops and the optimiser's constructor, where MMEngine's fall short."""

from hyro_mmseg.engine.hooks import MergeAdaptersHook, NewPartsHook, StartupHook
from hyro_mmseg.engine.loops import TotalBatchTrainLoop
from hyro_mmseg.engine.optim import GroupedOptimWrapperConstructor

__all__ = [
    'GroupedOptimWrapperConstructor',
    'MergeAdaptersHook',
    'NewPartsHook',
    'StartupHook',
    'TotalBatchTrainLoop',
]
