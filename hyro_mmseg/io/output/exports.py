"""Overlays and exports. They follow the label maps, whoever wrote those last."""

import json
import shutil
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hyro_mmseg.errors import InputError, first_few
from hyro_mmseg.io.copies import write_clean_copy
from hyro_mmseg.io.formats import FORMATS, writer_class
from hyro_mmseg.io.formats.segments import CorrectedPrediction
from hyro_mmseg.io.formats.summary import Tracks
from hyro_mmseg.io.formats.writer import ListedPhoto, Writer
from hyro_mmseg.io.output import labels
from hyro_mmseg.io.output.labels import LABELS, OVERLAY, PHOTO, Stored, stored
from hyro_mmseg.io.output.manifest import UNKNOWN, Drafts, Manifest, Record
from hyro_mmseg.io.photos import Picture, read_backdrop, read_photo
from hyro_mmseg.io.rasters import open_raster
from hyro_mmseg.io.rasters.detection import has_bands
from hyro_mmseg.io.rasters.maps import read_pieces, write_maps
from hyro_mmseg.io.rasters.pieces import Piece
from hyro_mmseg.io.video.frames import Frame, FramePrediction, open_frames
from hyro_mmseg.options import DEFAULTS, OPACITY
from hyro_mmseg.results.editing import renumbered
from hyro_mmseg.results.prediction import LABELS_SUFFIX, MAP_SUFFIX, OVERLAY_SUFFIX, Prediction
from hyro_mmseg.utils.atomic import WriteError
from hyro_mmseg.utils.hashes import hash_values
from hyro_mmseg.vocabulary import IGNORE_INDEX, Vocabulary

if TYPE_CHECKING:
    from hyro_mmseg.io.rasters.reading import Raster

MAPS = {'geotiff': MAP_SUFFIX, 'geojson': '.geojson'}  # Each is kept up for its own raster alone.
VIDEO_OVERLAY_SUFFIX, TRACKS_SUFFIX = '.overlay.mp4', '.tracks.csv'
# When a photo is gone, these formats need none, and those may have a copy of it.
_WITHOUT_PHOTO = ('coco', 'coco-panoptic', 'cvat', 'csv', 'palette', 'prores')
_WITH_COPIES = ('yolo', 'label-studio')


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
        self.lacking: dict[Path, None] = {}
        self._cache = manifest.scratch / 'cache'
        self._known: tuple[dict, Any, dict[tuple[str, str], Writer]] = {}, None, {}

    @property
    def vocabulary(self) -> Vocabulary:
        """The folder's classes, or ``None`` if it has none yet."""
        if (fields := self.manifest.header.vocabulary) != self._known[0]:
            self._known = fields, Vocabulary(**fields), {}
        return self._known[1]

    def formats(self) -> list[str]:
        """The formats to keep up, but for the maps. One that was deleted is dropped."""
        earlier = (
            name
            for name, made in self.manifest.header.made.items()
            if name in FORMATS and (not made or (self.folder / writer_class(name).output).exists())
        )
        return [name for name in dict.fromkeys([*self.asked, *earlier]) if name not in MAPS]

    def writer(self, name: str) -> Writer:
        vocabulary, writers = self.vocabulary, self._known[2]
        if (key := (name, self._backdrop(name).get('key', ''))) not in writers:
            writer = writer_class(name)(self.folder, vocabulary)
            if backdrop := self._backdrop(name):
                file = self.manifest.locate(backdrop.get('file', ''))
                if 'file' in backdrop and not file.is_file():
                    raise InputError(
                        f'The cut-outs in {self.folder} are on {file}, which is gone. Put it back, '
                        f'or name --format {name} again.'
                    )
                writer.backdrop = read_backdrop(backdrop.get('colour') or str(file))
            writers[key] = writer
        return writers[key]

    def clips(self, video: Record) -> dict[str, Path]:
        """The finished clips that a video should have, by format."""
        paths = {name: self.writer(name).clip_path(video.stem) for name in self.formats()}
        return {name: path for name, path in paths.items() if path}

    def _backdrop(self, part: str) -> dict[str, str]:
        return self.manifest.header.request.get('backdrop', {}) if part.startswith('cutout') else {}

    def _look(self, part: str) -> str:
        """What a part depends on, besides the labels and the classes' names and colours."""
        return self._backdrop(part).get('key', '')

    def parts(self, record: Record, windowed: bool = False) -> list[str]:
        """The parts that a result should have. A raster that was labelled in windows has fewer."""
        photo = self.manifest.locate(record.photo) if record.photo else None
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

    def _waiting(self) -> list[str]:
        """The formats whose listing has other classes. Their files change with it, at the end."""
        names, header = self.manifest.names, self.manifest.header
        if names(header.exported) in ((), names(header.classes)):
            return []
        return [name for name in self.formats() if name in header.files]

    def left_behind(self, names: Sequence[str]) -> list[Record]:
        """The results that the exports list, but could not list under those classes."""
        manifest, header = self.manifest, self.manifest.header
        listings = [name for name in self.formats() if name in header.files]
        return [
            record
            for record in manifest.records.values()
            if manifest.names(record.classes) == manifest.names(header.exported) != tuple(names)
            and listings
            and stored(manifest, record).name.endswith(LABELS_SUFFIX)
        ]

    def read(self, record: Record, now: Stored, picture: Picture | None) -> Prediction:
        """Read a result in the folder's classes. Without a picture, its photo is black."""
        result = labels.read_labels(self.manifest, record, now.name)
        result = renumbered(result, self.vocabulary)
        if picture and picture.pixels.shape[:2] != result.labels.shape:
            raise InputError(f'{self.folder / now.name} no longer has the size of its photo.')
        if picture:
            result = replace(result, image=picture.pixels, alpha=picture.alpha, path=picture.path)
        return CorrectedPrediction(**vars(result)) if now.corrected else result

    def picture(self, record: Record) -> Picture | None:
        """Read a result's photo. If that is gone, an export may have a copy of it."""
        path = self.manifest.photo(record)
        parts = (own for part, own in record.files.items() if part.startswith(_WITH_COPIES))
        copies = (self.folder / name for name in chain(*parts) if not name.endswith('.txt'))
        path = path or next(filter(Path.is_file, copies), None)
        if not path:
            return None
        bands = record.bands if path == self.manifest.locate(record.photo) else ()
        picture = read_photo(path, bands, say=lambda _: None)
        return picture if record.photo else replace(picture, path=None)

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
            record, now = self._with_png(record, is_input)
            wanted = self.parts(record, windowed := now.name.endswith(MAP_SUFFIX))
            shown, forced = now.version + manifest.header.look, self.forced * is_input
            apart = [LABELS, *self._waiting(), *['geotiff'] * windowed]
        stale = [
            name
            for name in dict.fromkeys([*wanted, *record.files] if now.name else ())
            if name not in apart and self._is_stale(record, name, shown, is_input, name in forced)
        ]
        if not stale:
            return
        if isinstance(known, Prediction) and version != now.version:  # Another has saved since.
            known = Picture(known.image, known.alpha, known.path)
        with manifest.drafting() as drafts:
            drawn = [name for name in stale if name in wanted]
            if windowed:
                self._draw_map(record, now, drawn, drafts)
            else:
                self._draw(record, now, drawn, drafts, known)
            made = {name: record.made[name] for name in record.made if name not in stale}
            made |= {name: shown + self._look(name) for name in drafts}
            drafts.drop(name for name in stale if name not in wanted)
            with manifest.locked():
                if manifest.get(stem) == record and stored(manifest, record) == now:
                    manifest.commit(replace(record, made=made), drafts, forced)

    def shown_frame(self, video: str, number: int, frame: Frame) -> FramePrediction:
        """Give the result that the folder has for a frame, and bring its exports up to date."""
        with self.noting_problems(stem := frame_stem(video, number)):
            self.follow(stem, picture := frame.picture)
        with self.manifest.locked(), suppress(InputError):  # It is reported with the exports.
            record = self.manifest.get(stem) or Record(stem)
            return frame.labelled(self.read(record, stored(self.manifest, record), picture))
        unlabelled = np.full(frame.pixels.shape[:2], IGNORE_INDEX)
        return frame.labelled(Prediction(unlabelled, None, frame.pixels, self.vocabulary))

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
                shown = hash_values(versions) + manifest.header.look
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
        shown = hash_values(versions) + self.manifest.header.look
        # A folder from before there were finished clips gets them when their format is named.
        clips = [name for name in self.clips(video) if name in video.files or name in self.asked]
        return all(video.made.get(name) == shown + self._look(name) for name in (OVERLAY, *clips))

    def _frame_version(self, video: Record, number: int) -> str:
        with self.manifest.locked():
            frame = self.manifest.get(frame_stem(video.stem, number))
            return stored(self.manifest, frame).version if frame else ''

    def _follow_video(self, video: Record) -> None:
        """Draw a finished overlay and its clips again if a frame was corrected."""
        manifest, overlay = self.manifest, self.folder / f'{video.stem}{VIDEO_OVERLAY_SUFFIX}'
        with manifest.locked():
            frames = filter(manifest.fits, manifest.having('video', video.stem))
            is_whole = video.frames == sum(bool(stored(manifest, one).name) for one in frames)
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
            results = []
            for record in list(manifest.records.values()):
                with self.noting_problems(record.stem):  # Another run may have saved it since.
                    self.follow(record.stem)
                now = stored(manifest, record := manifest.get(record.stem) or record)
                is_good = manifest.fits(record) and record.stem not in self.problems
                if is_good and now.name.endswith(LABELS_SUFFIX):
                    results.append((record, now))
            for name in self.formats():
                self._write_listing(name, results)
            used = {self._cached(n, r, now.version).name for r, now in results for n in made}
            for path in self._cache.glob('*'):
                if path.name not in used:
                    path.unlink(missing_ok=True)

    def listed(self, record: Record, data: Any, writer: Writer) -> ListedPhoto:
        source = self.manifest.photo(record) if writer.names_photos else None
        name, content = record.name or record.stem, record.content.replace(UNKNOWN, '')
        return ListedPhoto(record.stem, name, source, data, content, record.bands)

    def _with_png(self, record: Record, is_input: bool) -> tuple[Record, Stored]:
        """Make a raster's PNG label map from its GeoTIFF, if that was edited or formats need it."""
        manifest, now = self.manifest, stored(self.manifest, record)
        is_needed = LABELS in record.files or (is_input and set(self.asked) - set(MAPS))
        if not (now.name.endswith(MAP_SUFFIX) and is_needed):
            return record, now
        result = self.read(record, now, self.picture(record))
        labels.replace_labels(manifest, record, result, None, now.corrected, now.ticked)
        now = stored(manifest, record := manifest.get(record.stem) or record)
        made = {**record.made, 'geotiff': now.version + manifest.header.look}
        manifest.put(record := replace(record, made=made))
        return record, now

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
        return line.made.get(part) != shown + self._look(part)

    def _draw(
        self,
        record: Record,
        now: Stored,
        parts: list[str],
        drafts: Drafts,
        result: Picture | Prediction | None,
    ) -> None:
        photo = self.manifest.photo(record)
        if not result and set(parts) - set(_WITHOUT_PHOTO):
            result = self.picture(record)
        possible = [
            n for n in parts if n in _WITHOUT_PHOTO or (result and (photo or n not in MAPS))
        ]
        if possible != parts:
            self.lacking[self.folder / now.name] = None
        if not isinstance(result, Prediction):
            result = self.read(record, now, result)
        if photo and record.photo:
            result = replace(result, path=photo)
        elif result.path and result.path.is_relative_to(self.folder):
            copy = drafts.scratch / f'photo{result.path.suffix}'  # An export's copy is replaced.
            result = replace(result, path=shutil.copyfile(result.path, copy))
        for name in possible:
            if name == OVERLAY:
                with drafts[name].writing(self.folder / f'{record.stem}{OVERLAY_SUFFIX}') as draft:
                    result.overlay(self._opacity).save(draft, compress_level=1)
            elif name == PHOTO:
                with drafts[name].writing(self.folder / record.name) as draft:
                    source = result.path or Picture(result.image, result.alpha)
                    write_clean_copy(source, draft, record.bands)
            else:
                self.writer(name).write_photo(result, record.stem, drafts[name])
                self._describe(name, record, now.version, result)

    def _draw_map(self, record: Record, now: Stored, parts: list[str], drafts: Drafts) -> None:
        if not (photo := self.manifest.photo(record)):
            self.lacking[self.folder / now.name] = None
        elif parts:
            earlier = self.folder / f'{record.stem}{MAPS["geojson"]}'
            objects = earlier if earlier.is_file() else None
            with open_raster(photo, record.bands) as raster:
                pieces = read_pieces(self.folder / now.name, raster, self.vocabulary, objects)
                self.draw_pieces(record, pieces, raster, parts, drafts)

    def draw_pieces(
        self,
        record: Record,
        pieces: Iterable[Piece],
        raster: 'Raster',
        parts: Collection[str],
        drafts: Drafts,
    ) -> None:
        """Write the drafts of a raster's maps and its overlay, piece by piece."""
        with ExitStack() as stack:
            paths = {n: self.folder / (record.stem + MAPS.get(n, OVERLAY_SUFFIX)) for n in parts}
            files = {n: stack.enter_context(drafts[n].writing(paths[n])) for n in parts}
            write_maps(pieces, raster, self.vocabulary, files, self._opacity)

    @property
    def _opacity(self) -> float:
        return self.manifest.header.request.get('opacity', OPACITY)

    def _clear_up(self) -> None:
        """Remove what shows a label map that was deleted, or one that has other classes."""
        manifest, deleted = self.manifest, []
        listings = [name for name in FORMATS if name not in MAPS and listing_paths(name)]
        for record in list(manifest.records.values()):
            is_there = bool(stored(manifest, record).name)
            if (is_there and self.manifest.fits(record)) or manifest.having('video', record.stem):
                continue
            had_labels = any(name.endswith((LABELS_SUFFIX, MAP_SUFFIX)) for name in record.hashes)
            source = (manifest.get(record.video) or record) if record.video else record
            is_gone = not manifest.locate(source.photo).exists() if source.photo else had_labels
            if not is_there and had_labels and record.made:
                deleted.append(record.name or record.stem)
            if not is_there and is_gone and (had_labels or record.is_video or not record.files):
                manifest.drop(record)
            elif (is_there or had_labels) and (record.made or set(listings) & set(record.files)):
                with manifest.drafting(dropping=listings) as drafts:
                    manifest.commit(replace(record, made={}), drafts)
        if deleted:
            message = f'No longer listed, since the label map is gone: {first_few(deleted)}.'
            warnings.warn(message, stacklevel=2)

    def _write_listing(self, name: str, results: list[tuple[Record, Stored]]) -> None:
        manifest, writer, header = self.manifest, self.writer(name), self.manifest.header
        if writer.names_photos:  # An older folder may not tell what a photo was called.
            self.lacking |= {self.folder / now.name: None for r, now in results if not r.name}
            results = [(record, now) for record, now in results if record.name]
        with manifest.drafting() as drafts:
            writer.write_listing(list(self._listing(name, results)), drafts[name])
            made = {**header.made, name: 'written'}
            manifest.commit(replace(header, made=made), drafts, self.forced)

    def _listing(self, name: str, results: list[tuple[Record, Stored]]) -> Iterator[ListedPhoto]:
        for record, now in results if listing_paths(name) else ():
            try:
                data = json.loads(self._cached(name, record, now.version).read_bytes())
            except (OSError, ValueError):
                result = replace(self.read(record, now, None), path=self.manifest.photo(record))
                data = self._describe(name, record, now.version, result)
            yield self.listed(record, data, self.writer(name))

    def _describe(self, name: str, record: Record, version: str, prediction: Prediction) -> Any:
        """Find what a listing needs of one result, and keep it, so that one more photo is quick."""
        if (data := self.writer(name).describe(prediction)) is not None:
            with suppress(OSError):
                self._cache.mkdir(exist_ok=True)
                self._cached(name, record, version).write_text(json.dumps(data))
        return data

    def _cached(self, name: str, record: Record, version: str) -> Path:
        key = name, record.stem, record.name, record.request, version, self.manifest.header.look
        return self._cache / hash_values(key)[:32]


def frame_stem(stem: str, number: int) -> str:
    return f'{stem}/{number:06}'


def listing_paths(name: str) -> list[str]:
    """The files in which a format describes the whole folder."""
    kind = writer_class(name)
    return [kind.output] * bool(Path(kind.output).suffix) + list(kind.companions)
