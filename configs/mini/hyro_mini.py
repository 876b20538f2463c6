# The second half of hyro-mini's recipe. The default model's necks and head go on training, with
# its data and its losses, on the student that hyro_mini_distil.py has made.
_base_ = '../hyro/hyro_siglip2.py'

load_from = 'work_dirs/hyro_mini_distil/iter_3000.pth'
model = dict(
    backbone=dict(_delete_=True, type='DistilledBackbone', image_size=336),
    frozen=['backbone'],
    zero_shot=dict(min_trust=0.0),  # The most unfamiliar words are left to the plain cosine.
    train_cfg=dict(feature_cache_dir='work_dirs/student_features'),
    test_cfg=dict(view_size=336, refine_side=256))

test_pipeline = [
    dict(type='LoadImage'),
    dict(type='ResizeToSquare', size=336),
    dict(type='LoadLabels'),
    dict(type='PackOpenVocabInputs'),
]
tta_pipeline = [*test_pipeline[:2], _base_.tta_pipeline[-1]]
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader

train_cfg = dict(max_iters=400, val_begin=401)
