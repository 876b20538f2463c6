# The control: one whole matrix on each side, and no geometry.
_base_ = 'hyro_mmseg::hyro/hyro_vit-b16_coco-stuff.py'

custom_imports = dict(imports=['hyro_mmseg', 'projects.custom_neck'])
model = dict(
    neck=dict(_delete_=True, type='LinearNeck', in_channels=[768, 768, 512], levels=[2]),
    text_neck=dict(_delete_=True, type='LinearNeck', in_channels=[512]))
