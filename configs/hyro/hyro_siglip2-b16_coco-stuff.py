# hyro_vit-b16_coco-stuff.py with SigLIP 2 in the place of CLIP.
_base_ = [
    '../_base_/models/siglip2-b16.py',
    '../_base_/datasets/coco-stuff.py',
    '../_base_/schedules/schedule_80k.py',
    '../_base_/default_runtime.py',
]

model = dict(
    neck=dict(
        type='HyRoNeck', in_channels=[384, 384, 768], levels=[2], curvature=0.01, block_size=256),
    text_neck=dict(type='HyRoNeck', in_channels=[768], curvature=0.01, block_size=256),
    # Unlike the paper's, this head starts as the cosine, and learns what to add to it.
    decode_head=dict(type='ResidualCATSegHead', loss_decode=dict(type='SoftmaxLoss')))
