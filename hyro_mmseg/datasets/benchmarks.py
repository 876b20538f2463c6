"""The table of benchmarks, in the order of the published columns."""

from hyro_mmseg.datasets.files import read_ade_mask, read_mat_mask
from hyro_mmseg.datasets.layouts import Benchmark, Layout
from hyro_mmseg.datasets.panoptic import read_panoptic_mask
from hyro_mmseg.datasets.shapes import write_shapes

_ADE, _ADE_FULL = 'ADEChallengeData2016', 'ADE20K_2021_17_01'
_COCO = ('coco_stuff164k/images/{split}2017', 'coco_stuff164k/annotations/{split}2017')
_CONTEXT, _VOC = 'VOCdevkit/VOC2010', 'VOCdevkit/VOC2012'
_CONTEXT_PHOTOS = f'{_CONTEXT}/JPEGImages'

# The official lists of PASCAL Context have one image more than the published scores used.
_CONTEXT_COUNTS, _CONTEXT_LISTED = {'train': 4998, 'val': 5104}, {'val': 5105}
_CONTEXT_OFFICIAL = Layout(
    'official', _CONTEXT_PHOTOS, f'{_CONTEXT}/trainval', '.mat',
    listing=f'{_CONTEXT}/ImageSets/Main/{{split}}.txt', reader=read_mat_mask,
    counts=_CONTEXT_LISTED,
)  # fmt: skip
_VOC_COUNTS = {'train': 1464, 'val': 1449}
_VOC_OFFICIAL = Layout(
    'official', f'{_VOC}/JPEGImages', f'{_VOC}/SegmentationClass',
    listing=f'{_VOC}/ImageSets/Segmentation/{{split}}.txt',
)  # fmt: skip

_TABLE = (
    Benchmark(
        'ade847', 'A-847', {'train': 25_574, 'val': 2000},
        [
            Layout(
                'official', f'{_ADE_FULL}/images/ADE/{{long}}', f'{_ADE_FULL}/images/ADE/{{long}}',
                '_seg.png', reader=read_ade_mask),
            Layout(
                'CAT-Seg', f'{_ADE_FULL}/images_detectron2/{{long}}',
                f'{_ADE_FULL}/annotations_detectron2/{{long}}', '.tif', first_id=0, ignored=65535),
        ],
        note=f'A-847 is the full ADE20K of 2021; {_ADE} and ADE20K_2016_07_26 will not do.',
        max_short_side=512, as_stored=True),
    Benchmark(
        'pc459', 'PC-459', _CONTEXT_COUNTS,
        [
            Layout(
                'CAT-Seg', _CONTEXT_PHOTOS, f'{_CONTEXT}/annotations_detectron2/pc459_{{split}}',
                '.tif', listing='masks', first_id=0, ignored=459),
            _CONTEXT_OFFICIAL,
        ]),
    Benchmark(
        'ade150', 'A-150', {'train': 20_210, 'val': 2000},
        [Layout('official', f'{_ADE}/images/{{long}}', f'{_ADE}/annotations/{{long}}')],
        note=f'A-150 is the scene parsing release; the full {_ADE_FULL} will not do.'),
    Benchmark(
        'pc59', 'PC-59', _CONTEXT_COUNTS,
        [
            Layout(
                'CAT-Seg', _CONTEXT_PHOTOS, f'{_CONTEXT}/annotations_detectron2/pc59_{{split}}',
                listing='masks', first_id=0),
            Layout(
                'MMSeg', _CONTEXT_PHOTOS, f'{_CONTEXT}/SegmentationClassContext',
                listing=f'{_CONTEXT}/ImageSets/SegmentationContext/{{split}}.txt',
                first_id=1, ignored=0, counts={'train': 4996}),
            _CONTEXT_OFFICIAL,
        ]),
    Benchmark('voc20', 'PAS-20', _VOC_COUNTS, [_VOC_OFFICIAL]),
    Benchmark('voc20b', 'PAS-20b', _VOC_COUNTS, [_VOC_OFFICIAL]),
    Benchmark(
        'coco-stuff', 'COCO-Stuff', {'train': 118_287, 'val': 5000},
        [
            Layout('official', *_COCO),
            Layout('MMSeg', *_COCO, '_labelTrainIds.png', first_id=0),
            Layout(
                'CAT-Seg', 'coco-stuff/images/{split}2017',
                'coco-stuff/annotations_detectron2/{split}2017', first_id=0),
        ]),
    Benchmark(
        'coco-panoptic', 'COCO panoptic', {'train': 118_287, 'val': 5000},
        [
            Layout(
                'official', 'coco_panoptic/{split}2017',
                'coco_panoptic/annotations/panoptic_{split}2017', reader=read_panoptic_mask),
        ]),
    Benchmark(
        'shapes', 'Shapes', {'train': 400, 'val': 24},
        [Layout('generated', 'shapes/images/{split}', 'shapes/masks/{split}')],
        generate=write_shapes),
)  # fmt: skip

BENCHMARKS = {benchmark.name: benchmark for benchmark in _TABLE}

PUBLIC_BENCHMARKS = tuple(name for name in BENCHMARKS if name not in ('coco-panoptic', 'shapes'))
"""What ``--benchmarks all`` stands for."""
