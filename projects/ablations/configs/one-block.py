# S and R as whole matrices.
_base_ = 'hyro_mmseg::hyro/hyro_vit-b16_coco-stuff.py'

change = dict(block_size=512)
model = dict(neck=change, text_neck=change)
