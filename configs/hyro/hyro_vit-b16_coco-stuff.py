# The main config: the paper's model, with three changes that did better in our small runs.
_base_ = 'hyro-paper_vit-b16_coco-stuff.py'

model = dict(
    # Training takes SC-CLIP's last block. A checkpoint with CAT-Seg's or ClearCLIP's keeps that.
    backbone=dict(new_last_block=['clearclip', 'scclip']),
    # This head starts as the cosine, and learns what to add to it.
    decode_head=dict(type='ResidualCATSegHead'),
    # A loss on the cosines shows the necks every class, even if the decode head sees only a few.
    auxiliary_head=dict(
        type='CosineHead', logit_scale=50, loss_decode=dict(type='SoftmaxLoss', label_size=24)),
)
