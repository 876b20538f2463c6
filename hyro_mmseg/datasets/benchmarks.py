"""Where each benchmark keeps its files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from hyro_mmseg.datasets.shapes import write_shapes
from hyro_mmseg.errors import InputError, first_few


@dataclass(frozen=True)
class Benchmark:
    """A data set in its official layout. Paths are under the data root, and may hold ``{split}``.

    Attributes:
        title: As in published tables.
        images, masks: Folders of ``.jpg`` photos and of ``.png`` label maps with the same stems.
        counts: The official number of images in each split.
        ids: A file that lists a split's stems. Without one, a split is its whole folder.
        generate: Writes the data set under a root, for one that is not downloaded.
    """

    title: str
    images: str
    masks: str
    counts: Mapping[str, int]
    ids: str | None = None
    generate: Callable[[Path, Mapping[str, int]], None] | None = None

    def pairs(self, root: Path, split: str) -> list[tuple[Path, Path]]:
        """Each photo of a split with its label map, or an error that shows the layout."""
        if split not in self.counts:
            raise InputError(
                f'{self.title} has the splits {", ".join(self.counts)}, not {split!r}.'
            )
        images, masks = (root / path.format(split=split) for path in (self.images, self.masks))
        ids = root / self.ids.format(split=split) if self.ids else None
        if self.generate and not images.exists():
            self.generate(root, self.counts)

        def fault(problem: str) -> InputError:
            listing = f', listed in {ids}' if ids else ''
            return InputError(
                f'{self.title}: {problem}.\nExpected {images}/*.jpg and {masks}/*.png{listing}. '
                'Set the folder that holds the data sets with --data-root.'
            )

        for path in (images, masks, ids):
            if path and not path.exists():
                raise fault(f'{path} does not exist')
        photos, labels = _stems(images, '.jpg'), _stems(masks, '.png')
        stems = ids.read_text(encoding='utf-8-sig').split() if ids else sorted(photos)
        if not stems:
            raise fault(f'there are no images in {ids or images}')
        for folder, suffix, found in ((images, '.jpg', photos), (masks, '.png', labels)):
            if missing := [stem + suffix for stem in stems if stem not in found]:
                raise fault(f'{folder} lacks {first_few(missing)}')
        return [(photos[stem], labels[stem]) for stem in stems]


def _stems(folder: Path, suffix: str) -> dict[str, Path]:
    """A folder's files by stem, less hidden ones such as the ``._*`` that macOS leaves."""
    files = (path for path in folder.iterdir() if not path.name.startswith('.'))
    return {path.stem: path for path in files if path.suffix.lower() == suffix}


_VOC = Benchmark(
    'PAS-20',
    'VOCdevkit/VOC2012/JPEGImages',
    'VOCdevkit/VOC2012/SegmentationClass',
    {'train': 1464, 'val': 1449},
    ids='VOCdevkit/VOC2012/ImageSets/Segmentation/{split}.txt',
)

BENCHMARKS = {
    'voc20': _VOC,
    'voc20b': replace(_VOC, title='PAS-20b'),
    'coco-stuff': Benchmark(
        'COCO-Stuff',
        'coco_stuff164k/images/{split}2017',
        'coco_stuff164k/annotations/{split}2017',
        {'train': 118_287, 'val': 5000},
    ),
    'shapes': Benchmark(
        'Shapes',
        'shapes/images/{split}',
        'shapes/masks/{split}',
        {'train': 400, 'val': 24},
        generate=write_shapes,
    ),
}
