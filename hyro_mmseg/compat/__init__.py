"""Workarounds that let MMSeg 1.2, MMEngine 0.10 and MMCV 2.1 run beside current libraries."""

from hyro_mmseg.compat import lazy_transformers

lazy_transformers.install()  # before the others import MMEngine's runner

from hyro_mmseg.compat import (  # noqa: E402
    checkpoint_loading,
    config_paths,
    cpu_distributed,
    inferencer,
    mmcv_ops,
    url_checkpoints,
    visualizer,
)

mmcv_ops.install()
config_paths.install()
checkpoint_loading.install()
url_checkpoints.install()
cpu_distributed.install()
visualizer.install()
inferencer.install()
