# S and R in blocks of 256, at curvature 0.01: the main config.
_base_ = 'hyro_mmseg::hyro/hyro_vit-b16_coco-stuff.py'
