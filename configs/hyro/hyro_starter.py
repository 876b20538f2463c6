# The recipe of the starter model that ships in the package: three vocabularies in one run.
_base_ = 'hyro_dinov2-s_coco-stuff.py'

model = dict(
    # It trains on enlarged crops, and sees a whole photo at about their scale.
    backbone=dict(image_size=448, train_image_size=336),
    neck=dict(block_size=384),
    text_neck=dict(block_size=32),
    decode_head=dict(window_size=8),
    train_cfg=dict(absent_classes=None, top_prompts=10, feature_cache_gb=8),
    test_cfg=dict(_delete_=True, mode='whole', view_size=448))

train_pipeline = [
    dict(type='LoadImage'),
    dict(type='LoadLabels'),
    dict(
        type='FixedAugmentations', count=6,
        transforms=[
            dict(type='ResizeToSquare', size=(336, 672)),
            dict(type='RandomCrop', crop_size=(336, 336)),
            dict(type='RandomFlip', prob=0.5),
        ]),
    dict(type='PackOpenVocabInputs'),
]
test_pipeline = [
    dict(type='LoadImage'),
    dict(type='ResizeToSquare', size=448),
    dict(type='LoadLabels'),
    dict(type='PackOpenVocabInputs'),
]

split = dict(type='OpenVocabDataset', split='train', data_root='data', pipeline=train_pipeline)
train_dataloader = dict(
    dataset=dict(
        _delete_=True, type='ConcatDataset', ignore_keys=['classes', 'palette'],
        datasets=[
            dict(split, benchmark='voc20b', class_balance=0.25),
            # Twice, since it has few photos for its many classes.
            dict(split, benchmark='coco-stuff', class_balance=0.75),
            dict(split, benchmark='coco-stuff', class_balance=0.75),
            dict(split, benchmark='ade150', class_balance=0.5),
        ]))
val_dataloader = dict(num_workers=0, dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader

optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(decode_head=dict(lr_mult=2))))
train_cfg = dict(max_iters=2000, val_begin=2001)
