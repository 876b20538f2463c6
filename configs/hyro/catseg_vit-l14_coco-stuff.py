_base_ = 'catseg_vit-b16_coco-stuff.py'

# The backbone resizes each 384-pixel crop or view to 336.
model = dict(
    backbone=dict(model_name='ViT-L-14-336-quickgelu', taps=(7, 15)),
    decode_head=dict(in_channels=[1024, 1024, 768]))
