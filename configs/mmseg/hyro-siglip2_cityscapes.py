# The default model on MMSeg's own Cityscapes config, zero-shot:
#     hyro test configs/mmseg/hyro-siglip2_cityscapes.py hyro-siglip2
_base_ = [
    '../_base_/default_runtime.py',
    '../_base_/models/hyro-siglip2.py',
    '../_base_/schedules/schedule_80k.py',
    'mmseg::_base_/datasets/cityscapes.py',
]

model = dict(
    prompts={'vegetation': ['tree', 'bush'], 'terrain': ['grass', 'soil'], 'train': 'tram'},
    test_cfg=dict(mode='slide', crop_size=(1024, 1024), stride=(768, 768)))
