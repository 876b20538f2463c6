# HyRo as released: S and R act on the rows of every q, k and v matrix of both encoders.
_base_ = [
    '../_base_/models/clip_vit-b16.py',
    '../_base_/datasets/coco-stuff.py',
    '../_base_/schedules/schedule_80k.py',
    '../_base_/default_runtime.py',
]

model = dict(
    backbone=dict(
        image_adapter=dict(
            type='HyRoAdapter', curvature=0.01, block_size=128, rotation_block_size=256),
        text_adapter=dict(
            type='HyRoAdapter', curvature=1.0, block_size=128, rotation_block_size=256)),
    decode_head=dict(loss_decode=dict(type='SigmoidLoss')))

optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.025))))  # 5e-6
