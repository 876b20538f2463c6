# The starter's baseline: the same encoders, necks, data and steps, with CosineHead alone.
_base_ = 'hyro_starter.py'

model = dict(
    decode_head=dict(
        _delete_=True, type='CosineHead', logit_scale=15,
        loss_decode=dict(type='SoftmaxLoss', label_size=64)),
    auxiliary_head=None,
    train_cfg=dict(top_prompts=None))

optim_wrapper = dict(
    paramwise_cfg=dict(custom_keys=dict(_delete_=True, text_neck=dict(lr_mult=0.1))))
