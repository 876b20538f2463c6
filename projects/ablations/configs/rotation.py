# R alone.
_base_ = 'hyro_mmseg::hyro/hyro_vit-b16_coco-stuff.py'

change = dict(scaling=None)
model = dict(neck=change, text_neck=change)
