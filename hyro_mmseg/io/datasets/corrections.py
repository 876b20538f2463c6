"""An output folder as a data set: the results that a person corrected or ticked."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path

from hyro_mmseg.errors import InputError, first_few
from hyro_mmseg.io.datasets.exports import ClassesByName
from hyro_mmseg.io.datasets.masks import LabelCoding, Mask, numbered
from hyro_mmseg.io.datasets.source import Pair, Source, list_inputs
from hyro_mmseg.io.folders import walk
from hyro_mmseg.io.formats.text import tidy
from hyro_mmseg.io.output.entries import Entry
from hyro_mmseg.io.output.folder import OutputFolder, is_output_folder
from hyro_mmseg.io.output.manifest import MANIFEST, SCRATCH, UNKNOWN
from hyro_mmseg.io.suffixes import IMAGE_SUFFIXES
from hyro_mmseg.results.prediction import LABELS_SUFFIX, MAP_SUFFIX
from hyro_mmseg.utils.hashes import file_digest
from hyro_mmseg.vocabulary import IGNORE_INDEX, Vocabulary


def find_output_folder(masks: Path) -> Path | None:
    """The output folder that ``masks`` is, or whose label maps it holds some of.

    Without a record, two kinds of folder hold no drafts, and are read as plain masks: one of label
    maps that were picked out from their overlays, and the page's ``corrected.zip``.
    """
    if not masks.is_dir():
        return None
    names = {path.name for path in walk(masks)}
    has_labels = any(name.endswith((LABELS_SUFFIX, MAP_SUFFIX)) for name in names)
    for folder in (masks, *(masks.resolve().parents if has_labels else ())):
        has_record = (folder / MANIFEST).is_file() or (folder / SCRATCH).is_dir()
        if has_record and is_output_folder(folder) and (folder == masks or _lists(folder, masks)):
            return folder
    has_overlays = any('.overlay.' in name for name in names)
    return masks if has_overlays and not is_download(masks) and is_output_folder(masks) else None


def _lists(folder: Path, subfolder: Path) -> bool:
    return any(_is_below(entry.labels, subfolder) for entry in OutputFolder(folder).entries())


def is_download(folder: Path) -> bool:
    """Whether a folder is a ``corrected.zip``: a COCO file, and each photo beside its label map."""
    if not (folder / 'annotations.json').is_file():
        return False
    labelled = list_inputs(folder, [LABELS_SUFFIX])
    return bool(labelled) and labelled.keys() <= list_inputs(folder, IMAGE_SUFFIXES).keys()


def open_corrections(
    path: Path,
    masks: Path,
    images: Path | None,
    vocabulary: Vocabulary | None,
    ignore: Sequence[str],
) -> Source:
    """Take the corrected and ticked results of the output folder ``path`` that lie in ``masks``.

    Args:
        images: Where the photos are, if not where they were labelled.
        vocabulary: The classes, if not the folder's own. They are matched by name.
        ignore: Names of the folder's classes to leave unlabelled.
    """
    folder = OutputFolder(path)
    labelled = [entry for entry in folder.entries() if _is_below(entry.labels, masks)]
    checked = [entry for entry in labelled if entry.checked]
    drafts = len(labelled) - len(checked)
    if not checked:
        raise InputError(
            f"{masks} holds no corrected labels, only the model's drafts ({drafts:,}). Correct or "
            f'tick some with `hyro serve --out {path}`, or edit their {LABELS_SUFFIX} files.'
        )
    photos = _find_photos(folder, checked, images)
    found = {entry: photo for entry, photo in zip(checked, photos, strict=True) if photo}
    lost = first_few(entry.name or entry.stem for entry in checked if entry not in found)
    if not found:
        raise InputError(
            f'The photos of {masks} ({lost}) have moved or changed. Give their folder as --images.'
        )
    if len(bands := {tuple(entry.record.bands) for entry in found if entry.record.bands}) > 1:
        raise InputError(f'The rasters of {masks} were labelled with different --bands.')

    vocabulary = vocabulary or _own_classes(folder, list(found), ignore)
    classes = ClassesByName(vocabulary, ignore)
    codings = {names: _coding(names, classes) for names in {entry.classes for entry in found}}
    reader = _Reader({entry.labels: codings[entry.classes] for entry in found if entry.labels})
    notes = [f'{masks} with {len(vocabulary)} classes', f'corrected or ticked: {len(found):,}']
    notes += [f'drafts that nobody checked, left out: {drafts:,}'] * bool(drafts)
    notes += [f'photos not found ({lost}), skipped: {len(checked) - len(found):,}'] * bool(lost)
    return Source(
        '; '.join(notes),
        vocabulary,
        LabelCoding(numbered(range(len(vocabulary))), reader=reader),
        [Pair(entry.stem, photo, entry.labels) for entry, photo in found.items() if entry.labels],
        from_export=True,
        bands=next(iter(bands), ()),
    )


@dataclass(frozen=True)
class _Reader:
    """Reads each label map by the classes that it was saved with."""

    codings: dict[Path, LabelCoding]

    def __call__(self, path: str | Path) -> Mask:
        return Mask(self.codings[Path(path)].read(path))


def _coding(names: Sequence[str], classes: ClassesByName) -> LabelCoding:
    indices = {id_: classes.index(tidy(name)) for id_, name in enumerate(names)}
    ids = dict.fromkeys([IGNORE_INDEX, *[255] * (len(names) <= 255)], IGNORE_INDEX)
    ids |= {id_: index for id_, index in indices.items() if index is not None}
    if lacking := first_few(f'{id_} is {names[id_]!r}' for id_ in indices.keys() - ids.keys()):
        return LabelCoding(ids, f'There {lacking}. Add it to --classes, or --ignore it.')
    return LabelCoding(ids, f'Its classes have the ids 0 to {len(names) - 1}.')


def _own_classes(folder: OutputFolder, entries: list[Entry], ignore: Sequence[str]) -> Vocabulary:
    """The folder's classes, or the label maps' own if they were saved with others."""
    names = dict.fromkeys(name for entry in entries for name in entry.classes)
    vocabulary = folder.vocabulary
    if vocabulary is None or not names.keys() <= {*vocabulary.names}:
        vocabulary = Vocabulary.from_names(names)
    kept = [index for index, name in enumerate(vocabulary.names) if tidy(name) not in ignore]
    described = {vocabulary.names[i]: phrase for i, phrase in vocabulary.descriptions.items()}
    return vocabulary.with_prompts(described).subset(kept).without_examples()


def _find_photos(folder: OutputFolder, entries: list[Entry], images: Path | None) -> list:
    """Each entry's photo, or ``None``. It is known by its content, or by name if that is not."""
    if not images:
        return [folder.photo(entry.stem) for entry in entries]
    by_stem, digest = list_inputs(images, IMAGE_SUFFIXES), cache(file_digest)

    def find(entry: Entry) -> Path | None:
        if _is_below(known := folder.photo(entry.stem), images):
            return known
        named = by_stem.get(entry.stem, [])
        if entry.record.content == UNKNOWN:
            return named[0] if len(named) == 1 else None
        others = (photo for same in by_stem.values() for photo in same)
        return next(
            (photo for photo in chain(named, others) if digest(photo) == entry.record.content), None
        )

    return list(map(find, entries))


def _is_below(path: Path | None, folder: Path) -> bool:
    return path is not None and (path.parent.resolve() / path.name).is_relative_to(folder.resolve())
