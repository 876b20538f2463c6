# The HyperCLIP baseline: HyRo's adapters without the rotation.
_base_ = 'hyro-adapter_vit-b16_coco-stuff.py'

model = dict(backbone=dict(image_adapter=dict(rotation=False), text_adapter=dict(rotation=False)))
