train_pipeline = [
    dict(type='LoadImage'),
    dict(type='LoadLabels'),
    dict(type='ResizeShortSide', size=384),
    dict(type='RandomCrop', crop_size=(384, 384)),
    dict(type='PhotoMetricDistortion'),
    dict(type='RandomFlip', prob=0.5),
    dict(type='PackOpenVocabInputs'),
]
test_pipeline = [
    dict(type='LoadImage'),
    dict(type='ResizeShortSide', size=640, max_size=2560),
    dict(type='LoadLabels'),  # after the resize: scores are taken at the original size
    dict(type='PackOpenVocabInputs'),
]
# For --tta of MMSeg's test.py. The test protocol fixes the scale, so only mirroring adds a view.
tta_pipeline = [
    *test_pipeline[:2],
    dict(
        type='TestTimeAug',
        transforms=[
            [dict(type='RandomFlip', prob=0.0), dict(type='RandomFlip', prob=1.0)],
            [dict(type='LoadLabels')],
            [dict(type='PackOpenVocabInputs')],
        ]),
]

train_dataloader = dict(
    batch_size=4,  # of all processes together
    num_workers=2,
    sampler=dict(type='InfiniteSampler', shuffle=True),
    dataset=dict(
        type='OpenVocabDataset', benchmark='coco-stuff', split='train', data_root='data',
        pipeline=train_pipeline))
val_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        type='OpenVocabDataset', benchmark='coco-stuff', split='val', data_root='data',
        pipeline=test_pipeline))
test_dataloader = val_dataloader

val_evaluator = dict(type='OpenVocabIoUMetric')
test_evaluator = val_evaluator
