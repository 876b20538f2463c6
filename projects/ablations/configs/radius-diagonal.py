# A diagonal S alone.
_base_ = 'hyro_mmseg::hyro/hyro_vit-b16_coco-stuff.py'

change = dict(scaling='diagonal', rotation=False)
model = dict(neck=change, text_neck=change)
