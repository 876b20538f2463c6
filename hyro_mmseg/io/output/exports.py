"""Overlays and exports. They follow the label maps, whoever wrote those last."""

import json
import shutil
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hyro_mmseg.errors import InputError, first_few
from hyro_mmseg.io.copies import write_clean_copy
from hyro_mmseg.io.formats import FORMATS, takes_backdrop, writer_class
from hyro_mmseg.io.formats.summary import Tracks
from hyro_mmseg.io.formats.writer import ListedPhoto, Writer
from hyro_mmseg.io.output.entries import LABELS, OVERLAY, PHOTO, Entry, all_entries, entry_for
from hyro_mmseg.io.output.manifest import UNKNOWN, Drafts, Manifest, Record
from hyro_mmseg.io.photos import Picture, read_backdrop
from hyro_mmseg.io.rasters import open_raster
from hyro_mmseg.io.rasters.detection import has_bands
from hyro_mmseg.io.rasters.maps import read_pieces, write_maps
from hyro_mmseg.io.rasters.pieces import Piece
from hyro_mmseg.io.video.frames import Frame, FramePrediction, open_frames
from hyro_mmseg.options import DEFAULTS, OPACITY
from hyro_mmseg.results.prediction import LABELS_SUFFIX, MAP_SUFFIX, OVERLAY_SUFFIX, Prediction
from hyro_mmseg.utils.atomic import WriteError
from hyro_mmseg.utils.hashes import hash_values
from hyro_mmseg.vocabulary import IGNORE_INDEX, Vocabulary

if TYPE_CHECKING:
    from hyro_mmseg.io.rasters.reading import Raster

MAPS = {'geotiff': MAP_SUFFIX, 'geojson': '.geojson'}  # Each is kept up for its own raster alone.
VIDEO_OVERLAY_SUFFIX, TRACKS_SUFFIX = '.overlay.mp4', '.tracks.csv'


class Exports:
    """Makes the parts that show a result: its overlay, and its share of each format.

    Attributes:
        asked: The formats that this run names. Those of earlier runs are kept up too.
        forced: The parts whose files this run replaces even if they were edited.
        inputs: The stems of this run's inputs. Only their deleted or edited files are replaced.
        problems: The results that could not be read, with the reason.
        lacking: The label maps whose exports need a photo that is gone.
    """

    def __init__(self, manifest: Manifest, formats: Sequence[str], overwrite: bool) -> None:
        self.manifest, self.folder, self.overwrite = manifest, manifest.folder, overwrite
        self.asked = list(dict.fromkeys(formats))
        self.forced = [OVERLAY, PHOTO, *self.asked] if overwrite else []
        self.inputs: set[str] = set()
        self.problems: dict[str, str] = {}
        self.lacking: dict[Path | None, None] = {}
        self._cache = manifest.scratch / 'cache'
        self._writers: dict[str, tuple[tuple[Vocabulary, str], Writer]] = {}

    def formats(self) -> list[str]:
        """The formats to keep up, but for the maps. One that was deleted is dropped."""
        earlier = (
            name
            for name, made in self.manifest.header.made.items()
            if name in FORMATS and (not made or (self.folder / writer_class(name).output).exists())
        )
        return [name for name in dict.fromkeys([*self.asked, *earlier]) if name not in MAPS]

    def writer(self, name: str) -> Writer:
        settings = self.manifest.vocabulary, self._look(name)
        made_for, writer = self._writers.get(name, (None, None))
        if writer is None or made_for != settings:
            writer = writer_class(name)(self.folder, self.manifest.vocabulary)
            if backdrop := self._backdrop(name):
                file = self.manifest.locate(backdrop.get('file', ''))
                if 'file' in backdrop and not file.is_file():
                    raise InputError(
                        f'The cut-outs in {self.folder} are on {file}, which is gone. Put it back, '
                        f'or name --format {name} again.'
                    )
                writer.backdrop = read_backdrop(backdrop.get('colour') or str(file))
            self._writers[name] = settings, writer
        return writer

    def clips(self, video: Record) -> dict[str, Path]:
        """The finished clips that a video should have, by format."""
        paths = {name: self.writer(name).clip_path(video.stem) for name in self.formats()}
        return {name: path for name, path in paths.items() if path}

    def _backdrop(self, part: str) -> dict[str, str]:
        return self.manifest.header.request.get('backdrop', {}) if takes_backdrop(part) else {}

    def _look(self, part: str) -> str:
        """What a part depends on, besides the labels."""
        return self.manifest.header.look + self._backdrop(part).get('key', '')

    def parts(self, record: Record, windowed: bool = False) -> list[str]:
        """The parts that a result should have. A raster that was labelled in windows has fewer."""
        photo = self.manifest.source(record)
        maps = [
            name
            for name, suffix in MAPS.items()
            if (name in record.files and (self.folder / f'{record.stem}{suffix}').exists())
            or (name in self.asked and not record.video and photo and has_bands(photo))
        ]
        if windowed:
            return [OVERLAY, *(name for name in maps if name != 'geotiff')]
        formats = self.formats()
        # Exports name a photo by a file. An array, a frame and a `STEM-2` have none of that name.
        needs_file = any(writer_class(name).names_photos for name in formats)
        if record.photo:
            saves_photo = needs_file and bool(record.given) and not record.video
        else:
            saves_photo = bool(record.name and (needs_file or (formats and not record.video)))
        return [OVERLAY] * (not record.video) + [PHOTO] * saves_photo + formats + maps

    def _listings(self) -> list[str]:
        """The formats whose files for the whole folder exist."""
        return [name for name in self.formats() if name in self.manifest.header.files]

    def _waiting(self) -> list[str]:
        """The formats whose listing has other classes. Their files change with it, at the end."""
        names, header = self.manifest.names, self.manifest.header
        return [] if names(header.exported) in ((), names(header.classes)) else self._listings()

    def left_behind(self, names: Sequence[str]) -> list[Entry]:
        """The results that the exports list, but could not list under those classes."""
        listed = self.manifest.names(self.manifest.header.exported)
        entries = all_entries(self.manifest) if listed != tuple(names) and self._listings() else ()
        return [e for e in entries if e.classes == listed and e.labels and not e.in_windows]

    def follow(
        self, stem: str, known: Picture | Prediction | None = None, version: str = ''
    ) -> None:
        """Make those of a result's parts again that do not show its label map.

        Args:
            known: Its photo, or the draft that was saved as ``version``, to spare reading them.
        """
        manifest = self.manifest
        with manifest.locked():
            if not (record := manifest.get(stem)) or not manifest.fits(record):
                return
            is_input = (record.video or stem) in self.inputs
            record = (entry := self._with_png(Entry(manifest, record), is_input)).record
            wanted, forced = self.parts(record, entry.in_windows), self.forced * is_input
            apart = [LABELS, *self._waiting(), *['geotiff'] * entry.in_windows]
            parts = [name for name in dict.fromkeys([*wanted, *record.files]) if name not in apart]
            shown = {name: entry.version + self._look(name) for name in parts if entry.labels}
        stale = [n for n in shown if self._is_stale(record, n, shown[n], is_input, n in forced)]
        if not stale:
            return
        if isinstance(known, Prediction) and version != entry.version:  # Another has saved since.
            known = Picture(known.image, known.alpha, known.path)
        with manifest.drafting() as drafts:
            drawn = [name for name in stale if name in wanted]
            if entry.in_windows:
                self._draw_map(entry, drawn, drafts)
            else:
                self._draw(entry, drawn, drafts, known)
            made = {name: record.made[name] for name in record.made if name not in stale}
            made |= {name: shown[name] for name in drafts}
            drafts.drop(name for name in stale if name not in wanted)
            with manifest.locked():
                now = entry_for(manifest, stem)
                if (now.record, now.version) == (record, entry.version):
                    manifest.commit(replace(record, made=made), drafts, forced)

    def shown_frame(self, video: str, number: int, frame: Frame) -> FramePrediction:
        """Give the result that the folder has for a frame, and bring its exports up to date."""
        with self.noting_problems(stem := frame_stem(video, number)):
            self.follow(stem, picture := frame.picture)
        with self.manifest.locked(), suppress(InputError):  # It is reported with the exports.
            return frame.labelled(entry_for(self.manifest, stem).read(picture))
        unlabelled = np.full(frame.pixels.shape[:2], IGNORE_INDEX)
        return frame.labelled(Prediction(unlabelled, None, frame.pixels, self.manifest.vocabulary))

    def draw_video(self, video: Record, results: Iterable[FramePrediction]) -> Tracks:
        """Write a video's overlay, its tracks and its finished clips.

        Those of a run that is cut short never replace finished ones.
        """
        from hyro_mmseg.io.video.overlay import write_overlay

        manifest, path = self.manifest, self.folder / f'{video.stem}{VIDEO_OVERLAY_SUFFIX}'
        versions, stopped, tracks = list[str](), None, Tracks()
        source = manifest.locate(video.photo)

        def counted() -> Iterator[FramePrediction]:
            for result in results:
                version = self._frame_version(video, len(versions))
                yield result
                for add in (tracks.see, *clips):
                    add(result)
                versions.append(version)

        with manifest.drafting() as drafts:
            with ExitStack() as stack:
                draft, clips = stack.enter_context(drafts[OVERLAY].writing(path)), []
                for name, clip in self.clips(video).items():
                    own = stack.enter_context(drafts[name].writing(clip))
                    clips.append(stack.enter_context(self.writer(name).write_clip(own, source)))
                try:
                    write_overlay(counted(), draft, self._opacity, source)
                except (InputError, KeyboardInterrupt) as error:
                    if not versions:
                        raise
                    stopped = error
            if tracks.totals:
                tracks.write(self.folder / f'{video.stem}{TRACKS_SUFFIX}', drafts[OVERLAY])
            with manifest.locked():
                old = manifest.get(video.stem) or video
                shown = hash_values(versions)
                made = {} if stopped else {name: shown + self._look(name) for name in drafts}
                frames = 0 if stopped else len(versions)
                if not (stopped and old.frames and path.exists()):
                    new = replace(video, files=old.files, made=made, frames=frames)
                    manifest.commit(new, drafts.drop(old.files), self.forced)
        if isinstance(stopped, InputError):
            saved = f'The first {len(versions):,} frames are saved.'
            raise type(stopped)(f'{stopped} {saved}') from stopped.__cause__
        if stopped:
            raise stopped
        return tracks

    def shows_its_frames(self, video: Record) -> bool:
        versions = [self._frame_version(video, number) for number in range(video.frames or 0)]
        shown = hash_values(versions)
        # A folder from before there were finished clips gets them when their format is named.
        clips = [name for name in self.clips(video) if name in video.files or name in self.asked]
        return all(video.made.get(name) == shown + self._look(name) for name in (OVERLAY, *clips))

    def _frame_version(self, video: Record, number: int) -> str:
        return entry_for(self.manifest, frame_stem(video.stem, number)).version

    def _follow_video(self, video: Record) -> None:
        """Draw a finished overlay and its clips again if a frame was corrected."""
        manifest, overlay = self.manifest, self.folder / f'{video.stem}{VIDEO_OVERLAY_SUFFIX}'
        with manifest.locked():
            frames = (Entry(manifest, frame) for frame in manifest.having('video', video.stem))
            is_whole = video.frames == sum(bool(one.labels and one.fits) for one in frames)
            is_shown = overlay.exists() or any(map(Path.exists, self.clips(video).values()))
            if not (is_whole and is_shown) or self.shows_its_frames(video):
                return
        if video.stem in self.inputs:  # Its run was stopped, and must end now.
            return
        if not (source := self.manifest.photo(video)):
            self.lacking[self.folder / video.stem] = None
            return
        decoded = enumerate(open_frames(source, video.fps or DEFAULTS.fps, video.bands).frames)
        self.draw_video(video, (self.shown_frame(video.stem, *one) for one in decoded))

    @contextmanager
    def noting_problems(self, stem: str) -> Iterator[None]:
        try:
            yield
        except WriteError:
            raise
        except InputError as error:
            self.problems[stem] = str(error)

    def update(self) -> None:
        """Bring every export up to date. Results with other classes leave them."""
        manifest = self.manifest
        with manifest.locked():
            header = manifest.header
            # Labels that are numbered anew must never lie beside the old list of names.
            split = [name for name in self._waiting() if self.writer(name).photo_paths('a', None)]
            with manifest.drafting(dropping=split) as drafts:
                made = {name: header.made.get(name, '') for name in self.formats()}
                made |= dict.fromkeys(split, '')
                manifest.commit(replace(header, exported=header.classes, made=made), drafts)
            self._clear_up()
            records = sorted(manifest.records.values(), key=lambda record: not record.is_video)
        for record in records:  # Other runs can save meanwhile.
            with self.noting_problems(record.stem):
                self._follow_video(record) if record.is_video else self.follow(record.stem)
        with manifest.locked():
            for stem in [record.stem for record in manifest.records.values()]:
                with self.noting_problems(stem):  # Another run may have saved it since.
                    self.follow(stem)
            good = (e for e in all_entries(manifest) if e.fits and e.stem not in self.problems)
            entries = [entry for entry in good if entry.labels and not entry.in_windows]
            for name in self.formats():
                self._write_listing(name, entries)
            used = {self._cached(name, entry) for entry in entries for name in made}
            for path in set(self._cache.glob('*')) - used:
                path.unlink(missing_ok=True)

    def listed(self, entry: Entry, data: Any, writer: Writer) -> ListedPhoto:
        record = entry.record
        source = self.manifest.photo(record) if writer.names_photos else None
        content = record.content.replace(UNKNOWN, '')
        return ListedPhoto(entry.stem, entry.name, source, data, content, record.bands)

    def _with_png(self, entry: Entry, is_input: bool) -> Entry:
        """Make a raster's PNG label map from its GeoTIFF, if that was edited or formats need it."""
        is_needed = LABELS in entry.record.files or (is_input and set(self.asked) - set(MAPS))
        if not (entry.in_windows and is_needed):
            return entry
        result = entry.read(entry.picture())
        entry = entry.replace_labels(result, None, entry.corrected, entry.ticked)
        made = {**entry.record.made, 'geotiff': entry.version + self._look('geotiff')}
        self.manifest.put(replace(entry.record, made=made))
        return entry_for(self.manifest, entry.stem)

    def _is_stale(self, line: Record, part: str, shown: str, restore: bool, force: bool) -> bool:
        names = line.files.get(part, ())
        if not all((self.folder / name).exists() for name in names):
            if restore or part in self.asked or part == PHOTO:
                return True
            if part == OVERLAY:
                return False
        if force and any(self.manifest.is_edited(line, name) for name in names):
            return True
        if part == PHOTO:
            return line.name not in names
        return line.made.get(part) != shown

    def _draw(
        self, entry: Entry, parts: list[str], drafts: Drafts, result: Picture | Prediction | None
    ) -> None:
        record, photo = entry.record, self.manifest.photo(entry.record)
        needy = {name for name in parts if name not in FORMATS or writer_class(name).needs_photos}
        result = result or (entry.picture() if needy else None)
        # A copy of the photo serves all but the maps, which need its coordinates.
        if impossible := {name for name in needy if not result or (name in MAPS and not photo)}:
            self.lacking[entry.labels] = None
        if not isinstance(result, Prediction):
            result = entry.read(result)
        if photo and record.photo:
            result = replace(result, path=photo)
        elif result.path and result.path.is_relative_to(self.folder):
            copy = drafts.scratch / f'photo{result.path.suffix}'  # An export's copy is replaced.
            result = replace(result, path=shutil.copyfile(result.path, copy))
        for name in (name for name in parts if name not in impossible):
            if name == OVERLAY:
                with drafts[name].writing(self.folder / f'{entry.stem}{OVERLAY_SUFFIX}') as draft:
                    result.overlay(self._opacity).save(draft, compress_level=1)
            elif name == PHOTO:
                with drafts[name].writing(self.folder / record.name) as draft:
                    source = result.path or Picture(result.image, result.alpha)
                    write_clean_copy(source, draft, record.bands)
            else:
                self.writer(name).write_photo(result, entry.stem, drafts[name])
                self._describe(name, entry, result)

    def _draw_map(self, entry: Entry, parts: list[str], drafts: Drafts) -> None:
        if not (photo := self.manifest.photo(entry.record)):
            self.lacking[entry.labels] = None
        elif parts and entry.labels:
            earlier = self.folder / f'{entry.stem}{MAPS["geojson"]}'
            objects = earlier if earlier.is_file() else None
            with open_raster(photo, entry.record.bands) as raster:
                pieces = read_pieces(entry.labels, raster, self.manifest.vocabulary, objects)
                self.draw_pieces(entry.stem, pieces, raster, parts, drafts)

    def draw_pieces(
        self, stem: str, pieces: Iterable[Piece], raster: 'Raster', parts: list[str], drafts: Drafts
    ) -> None:
        """Write the drafts of a raster's maps and its overlay, piece by piece."""
        with ExitStack() as stack:
            paths = {name: self.folder / (stem + MAPS.get(name, OVERLAY_SUFFIX)) for name in parts}
            files = {name: stack.enter_context(drafts[name].writing(paths[name])) for name in parts}
            write_maps(pieces, raster, self.manifest.vocabulary, files, self._opacity)

    @property
    def _opacity(self) -> float:
        return self.manifest.header.request.get('opacity', OPACITY)

    def _clear_up(self) -> None:
        """Remove what shows a label map that was deleted, or one that has other classes."""
        manifest, deleted = self.manifest, []
        listings = [name for name in FORMATS if writer_class(name).listing_names()]
        for entry in all_entries(manifest):
            record, is_there = entry.record, bool(entry.labels)
            if (is_there and entry.fits) or manifest.having('video', record.stem):
                continue
            had_labels = any(name.endswith((LABELS_SUFFIX, MAP_SUFFIX)) for name in record.hashes)
            source = (manifest.get(record.video) or record) if record.video else record
            is_gone = not manifest.locate(source.photo).exists() if source.photo else had_labels
            if not is_there and had_labels and record.made:
                deleted.append(entry.name)
            if not is_there and is_gone and (had_labels or record.is_video or not record.files):
                manifest.drop(record)
            elif (is_there or had_labels) and (record.made or set(listings) & set(record.files)):
                with manifest.drafting(dropping=listings) as drafts:
                    manifest.commit(replace(record, made={}), drafts)
        if deleted:
            message = f'No longer listed, since the label map is gone: {first_few(deleted)}.'
            warnings.warn(message, stacklevel=2)

    def _write_listing(self, name: str, entries: list[Entry]) -> None:
        manifest, writer, header = self.manifest, self.writer(name), self.manifest.header
        if writer.names_photos:  # An older folder may not tell what a photo was called.
            self.lacking |= {entry.labels: None for entry in entries if not entry.record.name}
            entries = [entry for entry in entries if entry.record.name]
        entries = entries if writer.listing_names() else []
        photos = [self.listed(entry, self._describe(name, entry), writer) for entry in entries]
        with manifest.drafting() as drafts:
            writer.write_listing(photos, drafts[name])
            made = {**header.made, name: 'written'}
            manifest.commit(replace(header, made=made), drafts, self.forced)

    def _describe(self, name: str, entry: Entry, result: Prediction | None = None) -> Any:
        """Find what a listing needs of one result, and keep it, so that one more photo is quick."""
        if result is None:
            with suppress(OSError, ValueError):
                return json.loads(self._cached(name, entry).read_bytes())
            result = replace(entry.read(), path=self.manifest.photo(entry.record))
        if (data := self.writer(name).describe(result)) is not None:
            with suppress(OSError):
                self._cache.mkdir(exist_ok=True)
                self._cached(name, entry).write_text(json.dumps(data))
        return data

    def _cached(self, name: str, entry: Entry) -> Path:
        key = name, entry.stem, entry.name, entry.record.request, entry.version, self._look(name)
        return self._cache / hash_values(key)[:32]


def frame_stem(stem: str, number: int) -> str:
    return f'{stem}/{number:06}'
