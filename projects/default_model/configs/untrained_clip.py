# The encoders, prompts and test protocol of the main config on CLIP, with nothing trained.
_base_ = 'hyro_mmseg::hyro/hyro_vit-b16_coco-stuff.py'

model = dict(
    neck=None, text_neck=None, decode_head=dict(_delete_=True, type='CosineHead', logit_scale=50))
