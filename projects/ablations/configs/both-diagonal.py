# A diagonal S, and R.
_base_ = 'hyro_mmseg::hyro/hyro_vit-b16_coco-stuff.py'

change = dict(scaling='diagonal')
model = dict(neck=change, text_neck=change)
