# MMSeg's own tools read a config's bases before its custom_imports, and `mmseg::` needs the plugin.
__import__('hyro_mmseg')
custom_imports = dict(imports=['hyro_mmseg'])
default_scope = 'mmseg'

env_cfg = dict(
    cudnn_benchmark=True,
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0),
    dist_cfg=dict(backend='nccl'))
randomness = dict(seed=0)

custom_hooks = [dict(type='StartupHook')]
visualizer = dict(
    type='SegLocalVisualizer', name='visualizer', vis_backends=[dict(type='LocalVisBackend')])
log_processor = dict(by_epoch=False)
log_level = 'INFO'
load_from = None
resume = False

tta_model = dict(type='SegTTAModel')
