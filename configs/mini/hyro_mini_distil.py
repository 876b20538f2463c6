# The first half of hyro-mini's recipe: DINOv2 and a projection learn the default model's dense
# embeddings, from photos without labels.
_base_ = ['../_base_/default_runtime.py']

model = dict(
    type='Distiller', teacher='hyro-siglip2', feature_cache_gb=8,
    feature_cache_dir='work_dirs/teacher_features')

# Closer crops show the teacher, which sees 224 pixels, the parts of things.
train_pipeline = [
    dict(type='LoadImage'),
    dict(type='ResizeToSquare', size=(336, 560)),
    dict(type='RandomCrop', crop_size=(336, 336)),
    dict(type='RandomFlip', prob=0.5),
    dict(type='PackOpenVocabInputs'),
]
whole_pipeline = [train_pipeline[0], dict(type='ResizeToSquare', size=336), *train_pipeline[3:]]

unlabelled = dict(type='UnlabelledPhotos', data_root='data', versions=1)
labelled = dict(
    type='OpenVocabDataset', split='train', data_root='data', pipeline=train_pipeline, versions=2)
train_dataloader = dict(
    batch_size=8,
    num_workers=0,
    sampler=dict(type='InfiniteSampler', shuffle=True),
    dataset=dict(
        type='ConcatDataset',
        ignore_keys=['classes', 'palette', 'hyro_ignore_index', 'label_map', 'reduce_zero_label'],
        datasets=[
            dict(unlabelled, folder='unlabelled/imagenet', pipeline=train_pipeline),
            dict(unlabelled, folder='unlabelled/flickr8k', pipeline=whole_pipeline, indices=600),
            # Scenes are scarce among the others. Their labels are not read.
            dict(type='RepeatDataset', times=2, dataset=dict(labelled, benchmark='coco-stuff')),
            dict(type='RepeatDataset', times=2, dataset=dict(labelled, benchmark='coco-panoptic')),
            dict(labelled, benchmark='voc20b', versions=1),
        ]))

optim_wrapper = dict(
    type='OptimWrapper', constructor='GroupedOptimWrapperConstructor',
    optimizer=dict(type='AdamW', lr=2e-3, weight_decay=0.05),
    paramwise_cfg=dict(bias_decay_mult=0.0))
param_scheduler = [
    dict(type='LinearLR', start_factor=0.05, end=100, by_epoch=False),
    dict(type='CosineAnnealingLR', eta_min=0.0, by_epoch=False),
]
train_cfg = dict(type='TotalBatchTrainLoop', max_iters=3000)
default_hooks = dict(
    logger=dict(type='LoggerHook', interval=50, log_metric_by_epoch=False),
    checkpoint=dict(type='AtomicCheckpointHook', by_epoch=False, interval=500, max_keep_ckpts=2))
