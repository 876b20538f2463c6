# The default model's encoders, prompts and test protocol, with nothing trained.
_base_ = 'hyro_mmseg::hyro/hyro_siglip2.py'

model = dict(
    neck=None, auxiliary_head=None, zero_shot=None, train_cfg=None,
    decode_head=dict(_delete_=True, type='CosineHead', logit_scale=50))
