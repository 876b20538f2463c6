# S and R in the necks, and on the image encoder's q, k and v as in the released model.
_base_ = 'hyro_mmseg::hyro/hyro_vit-b16_coco-stuff.py'

model = dict(
    backbone=dict(
        image_adapter=dict(
            type='HyRoAdapter', curvature=0.01, block_size=128, rotation_block_size=256)))
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.025))))
