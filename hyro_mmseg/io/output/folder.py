"""The folder that ``hyro predict`` writes, and that ``hyro serve`` shows."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from hyro_mmseg.errors import InputError, first_few, reason
from hyro_mmseg.io.formats import check_formats, writer_class
from hyro_mmseg.io.output import inputs, migration
from hyro_mmseg.io.output.entries import LABELS, Entry, all_entries, draft_version, write_labels
from hyro_mmseg.io.output.exports import Exports
from hyro_mmseg.io.output.manifest import Drafts, Manifest, Record
from hyro_mmseg.io.output.migration import is_output_folder as is_output_folder
from hyro_mmseg.io.output.request import Request, request_key, set_classes, set_request
from hyro_mmseg.options import OPACITY, Options
from hyro_mmseg.results.cutouts import Backdrop
from hyro_mmseg.results.editing import renumbered, with_objects
from hyro_mmseg.results.prediction import Prediction
from hyro_mmseg.utils import atomic
from hyro_mmseg.utils.paths import local_path
from hyro_mmseg.vocabulary import IGNORE_INDEX, Vocabulary

UPLOADS = 'photos'


class ChangedError(InputError):
    """The labels are no longer those that were seen."""


class OutputFolder:
    """Label maps with their manifest. Any number of threads and processes may share one folder.

    Args:
        formats: Those to write as results are saved, besides the ones that the folder has.
        overwrite: Also replace files that were edited, or that hyro did not write.
    """

    def __init__(
        self, path: str | os.PathLike, formats: Sequence[str] = (), overwrite: bool = False
    ) -> None:
        check_formats(formats)
        self.path, self.overwrite = local_path(path), overwrite
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f'{self.path} cannot be made a folder: {reason(error)}.') from error
        self._manifest = Manifest(self.path)
        self._exports = Exports(self._manifest, formats, overwrite)
        self._locked = self._manifest.locked
        with self._locked():
            migration.migrate(self._manifest)

    @property
    def vocabulary(self) -> Vocabulary | None:
        """The classes of ``classes.json``: the request's, and any that only corrections use."""
        with self._locked():
            return self._manifest.vocabulary

    @property
    def request(self) -> Request | None:
        """The last request, without its ``settings``."""
        with self._locked():
            if not (vocabulary := self.vocabulary):
                return None
            saved = self._manifest.header.request
            model, name = saved.get('model'), saved.get('model_name', '')
            return Request(
                vocabulary.subset(range(saved.get('classes', len(vocabulary)))),
                self._manifest.locate(model) if model else Path(name) if name else None,
                Options(**saved.get('options', {})),
                saved.get('opacity', OPACITY),
                words=tuple(saved.get('words', ())),
                model_name=name,
            )

    def entries(self) -> list[Entry]:
        """The photos, rasters and frames, oldest first."""
        with self._locked():
            return [entry for entry in all_entries(self._manifest) if not entry.record.is_video]

    def entry(self, stem: str, seen: str | None = None) -> Entry:
        """One of those. Raises :class:`ChangedError` if it no longer has the version ``seen``."""
        with self._locked():
            entry = Entry(self._manifest, self._record(stem))
        if seen not in (None, entry.version):
            raise ChangedError(f'The labels of {entry.name} have changed since they were shown.')
        if seen is not None and not entry.labels:
            raise InputError(f'{entry.name} is not labelled yet.')
        return entry

    def photo(self, stem: str) -> Path | None:
        """The file of an entry's photo, unless it has moved or changed."""
        return self._manifest.photo(self._record(stem))

    def read(self, stem: str) -> Prediction:
        """An entry's labels and objects, in the folder's classes. A photo that is gone is black."""
        picture = self.entry(stem).picture()
        with self._locked():
            return self.entry(stem).read(picture)

    def add(self, photos: Mapping[Path, Path]) -> dict[Path, str]:
        """Give each photo a stem, after its name. One that was renamed takes its files along."""
        found = [inputs.identify(self._manifest, inputs.Input(*pair)) for pair in photos.items()]
        with self._locked():
            plans = inputs.plan(self._manifest, found, overwrite=False, beside_corrections=True)
            return dict(zip(photos, self._enter(plans), strict=True))

    def upload(self, name: str, data: bytes) -> str:
        """Store a photo in ``photos/``, add it, and return its stem."""
        given = Path(Path(name.replace('\\', '/')).name.lstrip('.') or 'photo')
        with self._locked():
            for number in count(1):
                file = given if number == 1 else given.with_stem(f'{given.stem}-{number}')
                path = self.path / UPLOADS / file
                if not os.path.lexists(path) or (path.is_file() and path.read_bytes() == data):
                    break
            if is_new := not path.exists():
                with atomic.writing(path) as draft:
                    draft.write_bytes(data)
            stem = self.add({path: file})[path]
            if is_new:
                self._manifest.put(replace(self._record(stem), uploaded=True))
            return stem

    def use(self, request: Request) -> None:
        """Make a request the folder's. Corrected and ticked results keep their classes by name."""
        names = request.vocabulary.names
        with self._locked():
            checked = [entry for entry in self.entries() if entry.checked]
            is_same = (before := self.request) is not None and before.vocabulary.names == names
            extra = list(self._manifest.vocabulary.names[len(names) :]) if is_same else []
            for entry in (entry for entry in checked if not (is_same and entry.fits)):
                with suppress(InputError):  # Reading it later says what is wrong.
                    extra += [name for name in _used_names(entry.read_own()) if name not in names]
            set_request(self._exports, request, list(dict.fromkeys(extra)), keep_colours=True)
            for entry in (entry for entry in checked if not self._manifest.fits(entry.record)):
                try:
                    result = entry.read()
                except InputError:
                    continue
                entry.replace_labels(result, entry.painted(), entry.corrected, entry.ticked)

    def rename_class(self, old: str, new: str) -> None:
        """Rename a class in every result. It keeps its prompts and its colour."""
        with self._locked():
            vocabulary, header = self.vocabulary, self._manifest.header
            if not vocabulary or old not in vocabulary.names:
                raise InputError(f'{old!r} is not one of the classes.')
            if new != old and new in vocabulary.names:
                raise InputError(f'{new!r} is a class already.')
            lists = [[new if name == old else name for name in own] for own in header.class_lists]
            renamed = replace(vocabulary, names=tuple(lists[header.classes]))
            set_classes(self._exports, renamed, class_lists=lists)

    def save(self, stem: str, prediction: Prediction, request: Request | None = None) -> bool:
        """Save a draft with its overlay and exports, unless the result is corrected or ticked."""
        with self._locked():
            record, saved = self._record(stem), self._manifest.header.request
        key = request_key(self._manifest, request) if request else saved.get('key', '')
        return self._save(replace(record, request=key), prediction)

    def correct(
        self,
        stem: str,
        prediction: Prediction,
        seen: str,
        painted: np.ndarray | None = None,
        *,
        draft: bool = False,
    ) -> Entry:
        """Save a correction to the version ``seen``. The other files follow at :meth:`update`.

        Args:
            prediction: If it has no objects, the stored ones stay, and follow its labels.
            painted: The pixels that a person set.
            draft: It undoes the corrections, and so is a draft again.
        """
        with self._locked():
            entry, vocabulary = self.entry(stem, seen), self._manifest.vocabulary
            if unknown := set(_used_names(prediction)) - set(vocabulary.names):
                raise InputError(f'{min(unknown)!r} is not one of the classes.')
            result = renumbered(prediction, vocabulary)
            with suppress(InputError):  # A damaged result can be corrected too.
                old = entry.read() if result.objects is None else None
                if old and old.objects is not None:
                    was_thing = np.isin(old.labels, old.things)
                    result = with_objects(result, old.objects, old.things, was_thing)
            return entry.replace_labels(result, None if draft else painted, not draft)

    def tick(self, stem: str, seen: str, on: bool = True) -> Entry:
        """Say that the labels of the version ``seen`` are right, or take that back."""
        with self._locked():
            self._manifest.put(replace(self.entry(stem, seen).record, ticked=seen if on else ''))
            return self.entry(stem)

    def remove(self, stem: str) -> None:
        """Remove an entry's labels and all that shows them, and its photo if that was uploaded."""
        with self._locked():
            record, photo = self._record(stem), self.photo(stem)
            self._manifest.drop(record, force=[LABELS, 'geotiff'])
            if photo and record.uploaded and photo.parent == self._manifest.locate(UPLOADS):
                photo.unlink()

    def update(self, formats: Sequence[str] = ()) -> None:
        """Make the overlays and exports follow the label maps, and add those formats."""
        check_formats(formats)
        if self.vocabulary:
            self._update(Exports(self._manifest, formats, False), stopped=not formats)

    def export(
        self, format: str, to: Path, stems: Iterable[str] | None = None, on: Backdrop | None = None
    ) -> None:
        """Write one format into an empty folder, for those entries or for all that are labelled."""
        check_formats([format])
        if not (vocabulary := self.vocabulary):
            raise InputError(f'{self.path} holds no labels yet.')
        writer, listed = writer_class(format)(to, vocabulary), []
        writer.backdrop = on
        if stems is None:
            stems = [entry.stem for entry in self.entries() if entry.labels and entry.fits]
        for stem in stems:
            entry, result = self.entry(stem), self.read(stem)
            if result.image.strides[0]:  # Otherwise it is black, and only the labels are listed.
                writer.write_photo(result, stem, atomic)
            elif writer.photo_paths(stem, None) or not writer.names_photos:
                raise InputError(f'The photo {entry.name} has moved or changed. Put it back.')
            listed.append(self._exports.listed(entry, writer.describe(result), writer))
        writer.write_listing(listed, atomic)

    def _record(self, stem: str) -> Record:
        with self._locked():
            if not (record := self._manifest.get(stem)):
                raise InputError(f'{self.path} has no photo {stem!r}.')
            return record

    def _enter(self, plans: Sequence[inputs.Plan]) -> list[str]:
        """Record the inputs, so that no other run takes their stems."""
        manifest = self._manifest
        for old in filter(None, (plan.replaces for plan in plans)):
            manifest.drop(old, force=[*old.files, LABELS] if self.overwrite else ())
        if changed := [record for record, _ in plans if manifest.get(record.stem) != record]:
            manifest.put(*changed)
        manifest.digest.save(at_least=100)
        return [record.stem for record, _ in plans]

    def _save(self, record: Record, prediction: Prediction) -> bool:
        vocabulary, own = self.vocabulary, prediction.vocabulary.names
        if vocabulary and vocabulary.names[: len(own)] == own:  # unless another run changed them
            prediction = replace(prediction, vocabulary=vocabulary)
        means = {str(index): round(mean, 6) for index, mean in prediction.class_confidences.items()}
        record = replace(record, confidence=round(prediction.mean_confidence, 6), confidences=means)
        with self._manifest.drafting() as drafts:
            write_labels(prediction, self.path / record.stem, drafts[LABELS], False, None)
            version = draft_version(drafts)
            saved = self._commit_draft(record, prediction.names, drafts)
        if saved:
            self._exports.follow(record.stem, prediction, version)
        return saved

    def _is_protected(self, entry: Entry) -> bool:
        """Whether a person's work stands in the way of a new draft."""
        return entry.checked and bool(entry.record.files) and not self.overwrite

    def _commit_draft(self, record: Record, names: list[str], drafts: Drafts) -> bool:
        """Put a draft in the place of a result, unless that was corrected or removed meanwhile."""
        manifest = self._manifest
        with self._locked():
            old, header = manifest.get(record.stem) or record, manifest.header
            is_gone = not manifest.get(record.video or record.stem) or old.content != record.content
            if is_gone or self._is_protected(Entry(manifest, old)):
                return False
            if names not in header.class_lists:
                manifest.put(header := replace(header, class_lists=[*header.class_lists, names]))
            made = dict.fromkeys(drafts, draft_version(drafts) + header.look)
            new = replace(record, files=old.files, made=made, corrected=False, ticked='')
            new = replace(new, classes=header.class_lists.index(names))
            manifest.commit(
                new, drafts, [LABELS, 'geotiff', *self._exports.forced] * self.overwrite
            )
        return True

    def _update(self, exports: Exports, stopped: bool) -> None:
        """``stopped`` says that some results may not have been labelled with these classes yet."""
        with self._locked():
            left = exports.left_behind(self._manifest.vocabulary.names)
        if left and stopped:  # The finished exports are worth more than a few results.
            return warnings.warn(
                f'{self.path} now holds results for two lists of classes, and its exports are not '
                'up to date. Label the rest before you use them.',
                stacklevel=3,
            )
        if left and not self.overwrite:
            raise inputs.dropping_error(self.path, left)
        exports.update()
        with self._locked():
            self._manifest.remove_abandoned_drafts()
            self._manifest.rewrite()
            self._manifest.digest.save()
            kept, self._manifest.kept = self._manifest.kept, {}
        for problem in exports.problems.values():
            warnings.warn(f'Left out of the exports: {problem}', stacklevel=3)
        if exports.lacking:
            warnings.warn(
                f'Some files could not be made from {first_few(exports.lacking)}, for lack of the '
                'photo. Give it as an input again, with --skip-done.',
                stacklevel=3,
            )
        if kept:
            warnings.warn(
                f'Kept your edits to {first_few(kept)}. This run did not update them; '
                '--overwrite would, for the inputs and formats that a run names.',
                stacklevel=3,
            )


def _used_names(prediction: Prediction) -> list[str]:
    names = prediction.vocabulary.names
    return [names[index] for index in np.unique(prediction.labels) if index != IGNORE_INDEX]
