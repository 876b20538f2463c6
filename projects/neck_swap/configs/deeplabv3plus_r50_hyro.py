_base_ = 'mmseg::deeplabv3plus/deeplabv3plus_r50-d8_4xb4-80k_ade20k-512x512.py'

custom_imports = dict(imports=['hyro_mmseg'])
custom_hooks = [dict(type='FreezeHook', trainable=None), dict(type='GeometryHook')]
# The heads never read level 1, and a transform without a gradient stops distributed training.
model = dict(
    neck=dict(
        type='HyRoNeck', in_channels=[256, 512, 1024, 2048], levels=[0, 2, 3], input_scale='auto'))
