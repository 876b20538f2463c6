# MaskCLIP (Zhou et al., 2022), with the last block's residual and MLP, and without its two
# refinements. It is scored by SCLIP's protocol: its own takes a photo of any shape as one view.
_base_ = 'sclip_vit-b16.py'

model = dict(backbone=dict(last_block='maskclip'))
