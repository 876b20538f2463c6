# The encoders, prompts and test protocol of the main config on SigLIP 2, with nothing trained.
_base_ = 'hyro_mmseg::hyro/hyro_siglip2-b16_coco-stuff.py'

model = dict(
    neck=None, text_neck=None, decode_head=dict(_delete_=True, type='CosineHead', logit_scale=50))
