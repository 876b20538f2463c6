"""Finding a benchmark's files, in whichever of its layouts they lie."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hyro_mmseg.datasets.files import Mask, read_mask
from hyro_mmseg.datasets.labels import LabelCoding, numbered
from hyro_mmseg.datasets.source import IMAGE_SUFFIXES, Pair, Source, list_files, pair_up
from hyro_mmseg.errors import InputError
from hyro_mmseg.vocabulary import Vocabulary, class_table


@dataclass(frozen=True)
class Layout:
    """One way that a benchmark lies under the data root.

    In a path, ``{split}`` is train or val, and ``{long}`` is training or validation.

    Attributes:
        maker: Who lays it out so.
        images, masks: Folders. ``suffix`` ends the name of a label file.
        listing: A file with the names of the split's images, or the one of ``'images'`` and
            ``'masks'`` whose folder holds just this split.
        first_id: The id of class 0, where the files hold indices. ``None`` means raw ids.
        ignored: The id of an ignored pixel among indices.
        counts: The size of a split, where this layout's differs from the benchmark's.
    """

    maker: str
    images: str
    masks: str
    suffix: str = '.png'
    listing: str = 'images'
    first_id: int | None = None
    ignored: int = 255
    reader: Callable[[str | Path], Mask] = read_mask
    counts: Mapping[str, int] = field(default_factory=dict)

    def describe(self, split: str) -> str:
        listed = '' if self.listing in ('images', 'masks') else f', listed in {self.listing}'
        text = f'{self.images}/*.jpg with {self.masks}/*{self.suffix}{listed} ({self.maker})'
        return _fill(text, split)

    def find(self, root: Path, split: str) -> tuple[list[Pair], list[str]] | None:
        """The pairs and the problems, or ``None`` if there is no label file in this layout."""
        masks = list_files(_locate(root, self.masks, split), [self.suffix])
        if not masks:
            return None
        folder = _locate(root, self.images, split)
        # Where labels lie beside the photos, a PNG is not a photo.
        suffixes = ('.jpg', '.jpeg') if self.images == self.masks else IMAGE_SUFFIXES
        if not (images := list_files(folder, suffixes)):
            return [], [f'there are no photos in {folder}']
        if self.listing in ('images', 'masks'):
            return pair_up(sorted(images if self.listing == 'images' else masks), images, masks)
        listing = _locate(root, self.listing, split)
        if not listing.is_file():
            return [], [f'{listing} does not exist']
        names = listing.read_text(encoding='utf-8-sig', errors='replace').split()
        return pair_up(names, images, masks) if names else ([], [f'{listing} is empty'])

    def coding(self, raw_ids: Sequence[int]) -> LabelCoding:
        if self.first_id is None:
            return LabelCoding(numbered(raw_ids), reader=self.reader)
        ids = range(self.first_id, self.first_id + len(raw_ids))
        advice = (
            f'Files prepared for {self.maker} hold {ids[0]} to {ids[-1]}, and {self.ignored} where '
            'ignored. If these hold the official raw ids, put them in the official layout.'
        )
        return LabelCoding(numbered(ids, [self.ignored]), advice)


@dataclass(frozen=True)
class Benchmark:
    """
    Attributes:
        name: For commands, and of its class table.
        title: As in published tables.
        counts: The official size of each split.
        layouts: In the order of preference.
        note: Helps a user who has the wrong files.
        max_short_side: Larger photos are shrunk to this before they are scored.
        generate: Writes the data set under a root, for one that is not downloaded.
        as_stored: The published protocol ignores EXIF, and resizes each label map to its photo.
    """

    name: str
    title: str
    counts: Mapping[str, int]
    layouts: Sequence[Layout]
    note: str = ''
    max_short_side: int | None = None
    generate: Callable[[Path, Mapping[str, int]], None] | None = None
    as_stored: bool = False

    def open(self, root: Path, split: str) -> Source:
        """The first layout that is complete, or else the one that is nearest to it."""
        if split not in self.counts:
            raise InputError(
                f'{self.title} has the splits {", ".join(self.counts)}, not {split!r}.'
            )
        if self.generate and not (root / self.name).exists():
            self.generate(root, self.counts)
        incomplete = []
        for source in self._sources(root, split):
            if not source.problems:
                return source
            incomplete.append(source)
        if not incomplete:
            raise InputError(
                f'{self.title} {split} was not found in {root}.\n{self._advice(split)}'
            )
        return max(incomplete, key=lambda source: len(source.pairs))

    def _sources(self, root: Path, split: str) -> Iterator[Source]:
        for layout in self.layouts:
            if found := layout.find(root, split):
                yield Source(
                    f'{self.title} {split}, {layout.maker} layout, in {root}',
                    Vocabulary.of_benchmark(self.name),
                    layout.coding([raw_id for raw_id, _ in class_table(self.name)]),
                    *found,
                    advice=self._advice(split),
                    official_count=layout.counts.get(split, self.counts[split]),
                    max_short_side=self.max_short_side,
                    as_stored=self.as_stored,
                )

    def _advice(self, split: str) -> str:
        layouts = ', or '.join(layout.describe(split) for layout in self.layouts)
        return f'Expected under --data-root: {layouts}. {self.note}'.strip()


def _fill(text: str, split: str) -> str:
    return text.format(split=split, long={'train': 'training', 'val': 'validation'}[split])


def _locate(root: Path, path: str, split: str) -> Path:
    """VOC's years are found with or without their ``VOCdevkit`` folder."""
    path = _fill(path, split)
    bare = root / path.removeprefix('VOCdevkit/')
    return bare if bare.exists() and not (root / path).exists() else root / path
