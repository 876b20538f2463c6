_base_ = 'upernet_r18_voc.py'

custom_imports = dict(imports=['hyro_mmseg'])
custom_hooks = [dict(type='FreezeHook', trainable=None), dict(type='GeometryHook')]
model = dict(neck=dict(type='HyRoNeck', in_channels=[64, 128, 256, 512], input_scale='auto'))
