"""Workarounds that let MMSeg 1.2, MMEngine 0.10 and MMCV 2.1 run beside current libraries."""

from hyro_mmseg.compat import checkpoint_loading, config_paths, cpu_distributed, mmcv_ops

mmcv_ops.install()
config_paths.install()
checkpoint_loading.install()
cpu_distributed.install()
