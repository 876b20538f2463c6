# Frozen SigLIP 2 and CAT-Seg's decoder. DINOv2 guides the patches, and gives the taps and CLIP's
# 24 x 24 grid.
model = dict(
    type='OpenVocabSegmentor',
    backbone=dict(
        type='SigLIPBackbone', pretrained='google/siglip2-base-patch16-224',
        guide='facebook/dinov2-small', guide_size=336, taps=(7, 11)),
    decode_head=dict(type='CATSegHead', in_channels=[384, 384, 768]),
    test_cfg=dict(mode='five_views'))
