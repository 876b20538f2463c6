# The recipe of the default model, hyro-siglip2, which ships in the package.
_base_ = [
    '../_base_/models/hyro-siglip2.py',
    '../_base_/datasets/coco-stuff.py',
    '../_base_/schedules/schedule_80k.py',
    '../_base_/default_runtime.py',
]

model = dict(train_cfg=dict(feature_cache_gb=4, feature_cache_dir='work_dirs/features'))

# Beside the usual crops, closer ones at the scale of a tile.
close_pipeline = [
    dict(type='LoadImage'),
    dict(type='LoadLabels'),
    dict(type='ResizeToSquare', size=(384, 768)),
    dict(type='RandomCrop', crop_size=(384, 384)),
    dict(type='RandomFlip', prob=0.5),
    dict(type='PackOpenVocabInputs'),
]
test_pipeline = [
    dict(type='LoadImage'),
    dict(type='ResizeToSquare', size=448),
    dict(type='LoadLabels'),
    dict(type='PackOpenVocabInputs'),
]
tta_pipeline = [*test_pipeline[:2], _base_.tta_pipeline[-1]]

split = dict(
    type='OpenVocabDataset', split='train', data_root='data', pipeline=close_pipeline, versions=1,
    class_balance=0.75)
usual = dict(split, benchmark='coco-stuff', pipeline=_base_.train_pipeline, versions=3)
train_dataloader = dict(
    num_workers=0,
    dataset=dict(
        _delete_=True, type='ConcatDataset', ignore_keys=['classes', 'palette'],
        datasets=[
            dict(type='RepeatDataset', times=3, dataset=usual),
            dict(split, benchmark='coco-stuff'),
            dict(
                type='RepeatDataset', times=2,
                dataset=dict(split, benchmark='coco-panoptic', versions=2)),
            dict(split, benchmark='voc20b', class_balance=0.25),
            dict(usual, benchmark='voc20b', class_balance=0.25, versions=1),
            # Without a background, the likeliest wrong words are the other objects: chair for sofa.
            dict(usual, benchmark='voc20', versions=1),
        ]))
val_dataloader = dict(num_workers=0, dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader

optim_wrapper = dict(
    optimizer=dict(lr=1.5e-4),
    paramwise_cfg=dict(custom_keys={'neck.0': dict(lr_mult=2), 'decode_head': dict(lr_mult=10)}))
train_cfg = dict(max_iters=900, val_begin=901)  # no validation, which takes minutes on a CPU
default_hooks = dict(checkpoint=dict(interval=250))
