# The default model: SigLIP 2 guided by DINOv2, HyRo's neck and a small CAT-Seg decoder.
_logit_scale = 50
_channels = [384, 768]
model = dict(
    type='OpenVocabSegmentor',
    # In an English sentence alone, a word of another language is often misread.
    template=['a photo of a {}.', '{}'],
    # It trains on single views of crops, which are about the size of a tile.
    backbone=dict(
        type='SigLIPBackbone', pretrained='google/siglip2-base-patch16-224', tiles=2,
        guide='facebook/dinov2-small', guide_size=448, taps=(11,),
        train_tiles=1, train_guide_size=336),
    neck=dict(
        type='ChainedNeck',
        necks=[
            dict(type='AddTapNeck', in_channels=_channels),
            dict(type='HyRoNeck', in_channels=_channels, levels=[1]),
        ]),
    decode_head=dict(
        type='CATSegHead', in_channels=_channels, channels=32, num_heads=2, num_layers=1,
        mlp_ratio=2, window_size=8, up_channels=(16,), tap_channels=(16,), guidance_channels=(8,),
        group_size=8, cost_scale=_logit_scale, chunk_size=16, with_cp=False,
        loss_decode=dict(type='SoftmaxLoss', label_size=48)),
    # The decode head sees a few of the classes; this loss shows the necks all of them.
    auxiliary_head=dict(
        type='CosineHead', logit_scale=_logit_scale,
        loss_decode=dict(type='SoftmaxLoss', label_size=24)),
    zero_shot=dict(
        benchmarks=['coco-stuff', 'coco-panoptic', 'voc20b'], width=768, logit_scale=_logit_scale),
    train_cfg=dict(top_prompts=12),
    test_cfg=dict(mode='whole', view_size=448, refine=True))
