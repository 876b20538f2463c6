# Real pretrained features on a CPU and a few photos: the necks align DINOv2 with MiniLM.
_base_ = [
    '../_base_/datasets/coco-stuff.py',
    '../_base_/schedules/schedule_80k.py',
    '../_base_/default_runtime.py',
]

logit_scale = 15
model = dict(
    type='OpenVocabSegmentor',
    backbone=dict(
        type='PairedBackbone', image_model='facebook/dinov2-small',
        text_model='sentence-transformers/all-MiniLM-L6-v2', image_size=336, taps=(3, 7)),
    # DINOv2's patches are longer than the cap.
    neck=dict(type='HyRoNeck', in_channels=[384, 384, 384], levels=[2], input_scale='auto'),
    text_neck=dict(type='HyRoNeck', in_channels=[384]),
    decode_head=dict(
        type='CATSegHead', in_channels=[384, 384, 384], channels=32, num_heads=2, num_layers=1,
        mlp_ratio=2, window_size=6, up_channels=(16, 8), tap_channels=(16, 8),
        guidance_channels=(8, 4), group_size=8, cost_scale=logit_scale, chunk_size=16,
        with_cp=False, loss_decode=dict(type='SoftmaxLoss', label_size=96)),
    # The decode head sees a sample of the classes; this loss shows the necks all of them.
    auxiliary_head=dict(
        type='CosineHead', logit_scale=logit_scale,
        loss_decode=dict(type='SoftmaxLoss', label_size=24)),
    train_cfg=dict(absent_classes=10, feature_cache_gb=4),
    test_cfg=dict(mode='five_views', view_size=336, canvas_size=560))

train_pipeline = [
    dict(type='LoadImage'),
    dict(type='LoadLabels'),
    dict(
        type='FixedAugmentations', count=10,
        transforms=[
            dict(type='ResizeShortSide', size=(336, 560)),
            dict(type='RandomCrop', crop_size=(336, 336)),
            dict(type='RandomFlip', prob=0.5),
        ]),
    dict(type='PackOpenVocabInputs'),
]
train_dataloader = dict(num_workers=0, dataset=dict(pipeline=train_pipeline, class_balance=0.75))

optim_wrapper = dict(
    optimizer=dict(lr=1e-3),
    # Slow text keeps MiniLM's sense of the words that training never shows.
    paramwise_cfg=dict(custom_keys=dict(text_neck=dict(lr_mult=0.1))))
train_cfg = dict(max_iters=1000, val_begin=1001)  # no validation, which takes minutes on a CPU
default_hooks = dict(checkpoint=dict(interval=250))
