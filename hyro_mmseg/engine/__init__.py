"""Hooks, loops and the optimiser's constructor, where MMEngine's fall short."""

from hyro_mmseg.engine import integration
from hyro_mmseg.engine.checkpoint_hook import AtomicCheckpointHook
from hyro_mmseg.engine.freezing import FreezeHook
from hyro_mmseg.engine.geometry_log import GeometryHook
from hyro_mmseg.engine.hooks import MergeAdaptersHook, NewPartsHook, StartupHook
from hyro_mmseg.engine.loops import ResumableTrainLoop, TotalBatchTrainLoop
from hyro_mmseg.engine.optim import GroupedOptimWrapperConstructor

integration.install()

__all__ = [
    'AtomicCheckpointHook',
    'FreezeHook',
    'GeometryHook',
    'GroupedOptimWrapperConstructor',
    'MergeAdaptersHook',
    'NewPartsHook',
    'ResumableTrainLoop',
    'StartupHook',
    'TotalBatchTrainLoop',
]
