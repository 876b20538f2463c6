# Neither S nor R.
_base_ = 'hyro_mmseg::hyro/hyro_vit-b16_coco-stuff.py'

model = dict(neck=None, text_neck=None)
