# SCLIP (Wang et al., 2023), with its published protocol and its prompts for PASCAL VOC.
#     hyro test sclip_vit-b16 --untrained --benchmarks voc20 voc20b
_base_ = [
    '../_base_/datasets/coco-stuff.py',
    '../_base_/schedules/schedule_80k.py',
    '../_base_/default_runtime.py',
]

_clothes = ['shirt', 'jeans', 'dress', 'sweater', 'skirt', 'jacket']
model = dict(
    type='OpenVocabSegmentor',
    backbone=dict(
        type='CLIPBackbone', model_name='ViT-B-16-quickgelu', pretrained='openai', taps=(),
        image_size=224, last_block='sclip', unit_text=True),
    # The scale changes labels only where there is a background, so this is the one for VOC-21.
    decode_head=dict(type='CosineHead', logit_scale=65),
    template='imagenet',
    prompts=dict(
        boat='ship', diningtable='table',
        person=['person', *[f'person in {garment}' for garment in _clothes]],
        tvmonitor=['television monitor', 'tv monitor', 'monitor', 'television', 'screen'],
        background=[
            'sky', 'wall', 'tree', 'wood', 'grass', 'road', 'sea', 'river', 'mountain', 'sands',
            'desk', 'bed', 'building', 'cloud', 'lamp', 'door', 'window', 'wardrobe', 'ceiling',
            'shelf', 'curtain', 'stair', 'floor', 'hill', 'rail', 'fence']),
    test_cfg=dict(
        mode='windows', canvas_size=336, view_size=224, stride=112, min_area=0.1, min_score=0.1))

# The authors resize the photo while it has 8 bits, and that rounding changes 2% of the labels.
test_pipeline = [
    dict(type='LoadImage'),
    dict(type='Resize', scale=(2048, 336), keep_ratio=True),
    dict(type='LoadLabels'),
    dict(type='PackOpenVocabInputs')]
test_dataloader = dict(dataset=dict(benchmark='voc20', pipeline=test_pipeline))
val_dataloader = test_dataloader
