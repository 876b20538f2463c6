"""MMSeg's own data sets and models, in miniature."""

import numpy as np
from mmseg.registry import DATASETS
from PIL import Image

from hyro_mmseg import IGNORE_INDEX
from tests.helpers import noise_photo

PIPELINE = [dict(type=step) for step in ('LoadImageFromFile', 'LoadAnnotations', 'PackSegInputs')]
OUR_PIPELINE = [dict(type=step) for step in ('LoadImage', 'LoadLabels', 'PackOpenVocabInputs')]
NAMES = ('sky', 'sea', 'sand', 'boat')
KINDS = (
    'OpenVocabDataset',
    'ADE20KDataset',
    'PascalVOCDataset',
    'CityscapesDataset',
    'BaseSegDataset',
)
MODEL = dict(
    type='EncoderDecoder',
    data_preprocessor=dict(
        type='SegDataPreProcessor', mean=[128] * 3, std=[64] * 3, size_divisor=1
    ),
    backbone=dict(type='ResNet', depth=18, stem_channels=4, base_channels=4, out_indices=[0]),
    decode_head=dict(type='FCNHead', in_channels=4, channels=4, num_classes=len(NAMES)),
    test_cfg=dict(mode='whole'),
)


def write_dataset(root, kind):
    """Two photos with unlabelled pixels. Returns the config, the names, and the true indices."""
    names = DATASETS.get(kind).METAINFO.get('classes', NAMES)
    rng = np.random.default_rng(0)
    ids = [*range(len(names)), *[IGNORE_INDEX] * (len(names) // 3)]
    truths = rng.choice(ids, (2, 20, 25)).repeat(2, 1).repeat(2, 2)
    ends = ('_leftImg8bit.png', '_gtFine_labelTrainIds.png') if 'City' in kind else ('.jpg', '.png')
    for folder in ('i', 'm'):
        (root / folder).mkdir(parents=True)
    for index, truth in enumerate(truths):
        stored = (truth + 1) % 2**16 if 'ADE' in kind else truth.clip(max=255)
        Image.fromarray(noise_photo(seed=index)).save(root / 'i' / f'{index}{ends[0]}')
        Image.fromarray(np.uint8(stored)).save(root / 'm' / f'{index}{ends[1]}')
    (root / 'list.txt').write_text('0\n1\n')
    if kind == 'OpenVocabDataset':
        files = dict(images=str(root / 'i'), masks=str(root / 'm'), classes=list(NAMES))
        return dict(type=kind, pipeline=OUR_PIPELINE, **files), names, truths
    config = dict(type=kind, data_root=str(root), pipeline=PIPELINE)
    config['data_prefix'] = dict(img_path='i', seg_map_path='m')
    extra = {
        'PascalVOCDataset': dict(ann_file='list.txt'),
        'BaseSegDataset': dict(metainfo=dict(classes=NAMES)),
    }
    return {**config, **extra.get(kind, {})}, tuple(name.strip() for name in names), truths
