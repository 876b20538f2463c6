_base_ = 'hyro_mmseg::hyro/hyro_demo_shapes.py'

custom_imports = dict(imports=['hyro_mmseg', 'projects.custom_neck'])
model = dict(
    neck=dict(_delete_=True, type='LinearNeck', in_channels=[64, 64, 48], levels=[2]),
    text_neck=dict(_delete_=True, type='LinearNeck', in_channels=[48]))
