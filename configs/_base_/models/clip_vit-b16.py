# Frozen CLIP and CAT-Seg's decoder. Each config adds its way of tuning CLIP, and its loss.
model = dict(
    type='OpenVocabSegmentor',
    backbone=dict(
        type='CLIPBackbone', model_name='ViT-B-16-quickgelu', pretrained='openai', taps=(3, 7)),
    decode_head=dict(type='CATSegHead', in_channels=[768, 768, 512]),
    test_cfg=dict(mode='five_views'))
