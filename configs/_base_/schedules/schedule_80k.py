# The released recipe. The cosine follows train_cfg.max_iters.
optim_wrapper = dict(
    type='OptimWrapper',
    constructor='GroupedOptimWrapperConstructor',
    optimizer=dict(type='AdamW', lr=2e-4, weight_decay=1e-4),
    paramwise_cfg=dict(norm_decay_mult=0.0),
    clip_grad=dict(max_norm=0.01))
param_scheduler = [dict(type='CosineAnnealingLR', eta_min=0.0, by_epoch=False)]

# val_begin spares a short trial the validation that MMEngine runs after the last step.
train_cfg = dict(type='TotalBatchTrainLoop', max_iters=80000, val_begin=100, val_interval=20000)
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')

default_hooks = dict(
    logger=dict(type='LoggerHook', interval=50, log_metric_by_epoch=False),
    checkpoint=dict(type='AtomicCheckpointHook', by_epoch=False, interval=5000, max_keep_ckpts=3),
    visualization=dict(type='SegVisualizationHook', interval=1))  # for MMSeg's --show-dir
