# S and R, with the cap at 3.8 instead of 38.
_base_ = 'hyro_mmseg::hyro/hyro_vit-b16_coco-stuff.py'

change = dict(curvature=1.0)
model = dict(neck=change, text_neck=change)
