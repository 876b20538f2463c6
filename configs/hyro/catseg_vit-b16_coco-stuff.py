# The CAT-Seg baseline: the q and v weights of both encoders are trained themselves.
_base_ = [
    '../_base_/models/clip_vit-b16.py',
    '../_base_/datasets/coco-stuff.py',
    '../_base_/schedules/schedule_80k.py',
    '../_base_/default_runtime.py',
]

model = dict(
    backbone=dict(
        image_adapter=dict(type='TunedWeightsAdapter', targets='qv'),
        text_adapter=dict(type='TunedWeightsAdapter', targets='qv')),
    decode_head=dict(loss_decode=dict(type='SigmoidLoss')))

optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.01))))  # 2e-6
