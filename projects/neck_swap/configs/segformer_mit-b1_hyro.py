_base_ = 'mmseg::segformer/segformer_mit-b1_8xb2-160k_ade20k-512x512.py'

custom_imports = dict(imports=['hyro_mmseg'])
custom_hooks = [dict(type='FreezeHook', trainable=None), dict(type='GeometryHook')]
# The 320 channels get one block of 256 and one of 64.
model = dict(neck=dict(type='HyRoNeck', in_channels=[64, 128, 320, 512], input_scale='auto'))
