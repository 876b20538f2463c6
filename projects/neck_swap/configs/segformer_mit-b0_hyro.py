_base_ = 'mmseg::segformer/segformer_mit-b0_8xb2-160k_ade20k-512x512.py'

custom_imports = dict(imports=['hyro_mmseg'])
custom_hooks = [dict(type='FreezeHook', trainable=None), dict(type='GeometryHook')]
model = dict(neck=dict(type='HyRoNeck', in_channels=[32, 64, 160, 256], input_scale='auto'))
