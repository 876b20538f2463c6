# ClearCLIP (Lan et al., 2024), with its published protocol and its prompts for PASCAL VOC.
_base_ = 'sclip_vit-b16.py'

model = dict(
    backbone=dict(image_size=448, last_block='clearclip'),
    decode_head=dict(logit_scale=50),
    prompts=dict(_delete_=True, boat='ship', diningtable='table', background='background'),
    test_cfg=dict(canvas_size=448, view_size=448, stride=224, min_area=0.0, min_score=0.5))

test_pipeline = [
    dict(type='LoadImage'),
    dict(type='Resize', scale=(2048, 448), keep_ratio=True),
    dict(type='LoadLabels'),
    dict(type='PackOpenVocabInputs')]
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
val_dataloader = test_dataloader
