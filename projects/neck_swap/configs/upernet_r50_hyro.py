_base_ = 'mmseg::upernet/upernet_r50_4xb4-80k_ade20k-512x512.py'

custom_imports = dict(imports=['hyro_mmseg'])
custom_hooks = [dict(type='FreezeHook', trainable=None), dict(type='GeometryHook')]
model = dict(neck=dict(type='HyRoNeck', in_channels=[256, 512, 1024, 2048], input_scale='auto'))
