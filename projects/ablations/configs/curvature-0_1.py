# S and R, with the cap at 12 instead of 38.
_base_ = 'hyro_mmseg::hyro/hyro_vit-b16_coco-stuff.py'

change = dict(curvature=0.1)
model = dict(neck=change, text_neck=change)
