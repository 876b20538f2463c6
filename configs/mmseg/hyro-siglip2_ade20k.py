# The default model on MMSeg's own ADE20K config, zero-shot:
#     hyro test configs/mmseg/hyro-siglip2_ade20k.py hyro-siglip2
_base_ = [
    '../_base_/default_runtime.py',
    '../_base_/models/hyro-siglip2.py',
    '../_base_/schedules/schedule_80k.py',
    'mmseg::_base_/datasets/ade20k.py',
]

model = dict(prompts={'earth': ['earth', 'bare ground'], 'base': 'pedestal'})
