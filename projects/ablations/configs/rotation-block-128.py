# S, and R in blocks of 128.
_base_ = 'hyro_mmseg::hyro/hyro_vit-b16_coco-stuff.py'

change = dict(rotation_block_size=128)
model = dict(neck=change, text_neck=change)
