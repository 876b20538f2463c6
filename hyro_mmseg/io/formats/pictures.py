"""Results as pictures that any viewer or editor opens."""

import re
from collections import defaultdict
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from hyro_mmseg.io.formats.segments import foreground_segments
from hyro_mmseg.io.formats.writer import JPEG_SUFFIXES, Files, Writer
from hyro_mmseg.io.video.finishing import AddFrame, blurred_clip, cut_out_clip
from hyro_mmseg.results.cutouts import load_matting
from hyro_mmseg.results.prediction import Prediction
from hyro_mmseg.vocabulary import IGNORE_INDEX, Vocabulary


class PaletteWriter(Writer):
    """``palette/STEM.png``: class indices with a palette, or RGB colours above 256 classes."""

    output = 'palette'

    def photo_paths(self, stem: str, source: Path | None) -> list[Path]:
        return [self.path / f'{stem}.png']

    def write_photo(self, prediction: Prediction, stem: str, files: Files) -> None:
        palette = np.array(self.vocabulary.palette, np.uint8)
        unlabelled = prediction.labels == IGNORE_INDEX
        if unlabelled.any():  # It gets the index 255, and the darkest colour that no class has.
            taken = {*map(tuple, self.vocabulary.palette)}
            dark = next(rgb for rgb in product(range(256), repeat=3) if rgb not in taken)
            palette = np.vstack([palette, np.array([dark] * max(1, 256 - len(palette)), np.uint8)])
        if len(palette) > 256:
            picture = Image.fromarray(palette.take(prediction.labels, axis=0, mode='clip'))
            if unlabelled.any():
                picture.putalpha(Image.fromarray(~unlabelled))
        else:
            picture = Image.fromarray(prediction.labels.astype(np.uint8))
            picture.putpalette(palette.tobytes())
        with files.writing(self.path / f'{stem}.png') as draft:
            picture.save(draft)


class CutoutWriter(Writer):
    """``cutouts/STEM.INDEX-NAME.png`` for each class that a photo shows, transparent elsewhere.

    An object has a file of its own, ``STEM.INDEX-NAME-NUMBER.png``.
    """

    output = 'cutouts'
    needs_photos = takes_backdrop = True
    crop = soft = False

    def photo_paths(self, stem: str, source: Path | None) -> list[Path]:
        """Those that exist. Which classes the photo shows is not known yet."""
        return self._existing.get(stem, [])

    @cached_property
    def _existing(self) -> dict[str, list[Path]]:
        paths = defaultdict(list)
        for path in self.path.rglob('*.png'):
            name = path.relative_to(self.path).as_posix()
            if match := re.fullmatch(r'(.*)\.\d+-[^.]*\.png', name, re.DOTALL):
                paths[match[1]].append(path)
        return paths

    def write_photo(self, prediction: Prediction, stem: str, files: Files) -> None:
        for segment in foreground_segments(prediction):
            word = re.sub(r'\W+', '_', segment.name)[:24]  # A name must not become a path.
            name = f'{segment.label}-{word}' + (
                '' if segment.number is None else f'-{segment.number}'
            )
            with files.writing(self.path / f'{stem}.{name}.png') as draft:
                cutout = prediction.cutout(segment, self.crop, self.soft, self.backdrop)
                cutout.save(draft, compress_level=1)

    def clip_path(self, stem: str) -> Path | None:
        suffix = '.webm' if self.backdrop is None else '.mp4'
        return None if self.crop else self.path / f'{stem}{suffix}'

    def write_clip(self, path: Path, source: Path | None) -> AbstractContextManager[AddFrame]:
        return cut_out_clip(path, source, self.backdrop)


class ProResWriter(Writer):
    """``prores/STEM.mov``: a video without its background, in ProRes 4444 for video editors."""

    output = 'prores'

    def clip_path(self, stem: str) -> Path:
        return self.path / f'{stem}.mov'

    def write_clip(self, path: Path, source: Path | None) -> AbstractContextManager[AddFrame]:
        return cut_out_clip(path, source, None)


class CroppedCutoutWriter(CutoutWriter):
    """Cut-outs without their transparent margins."""

    output = 'cutouts-cropped'
    crop = True


class SoftCutoutWriter(CutoutWriter):
    """Cropped cut-outs with soft edges, to be put on another backdrop."""

    output = 'cutouts-soft'
    crop = soft = True

    def __init__(self, folder: Path, vocabulary: Vocabulary) -> None:
        super().__init__(folder, vocabulary)
        load_matting()  # If its extra is missing, say so before any work.


class BlurWriter(Writer):
    """``blurred/STEM.jpg`` or ``.png``: the photo with every class but the background hidden."""

    output = 'blurred'
    needs_photos = True

    def photo_paths(self, stem: str, source: Path | None) -> list[Path]:
        is_jpeg = source is not None and source.suffix.lower() in JPEG_SUFFIXES
        return [self.path / f'{stem}{".jpg" if is_jpeg else ".png"}']

    def write_photo(self, prediction: Prediction, stem: str, files: Files) -> None:
        (path,) = self.photo_paths(stem, prediction.path)
        with files.writing(path) as draft:
            prediction.blur().save(draft, quality=95, compress_level=1)

    def clip_path(self, stem: str) -> Path:
        return self.path / f'{stem}.mp4'

    def write_clip(self, path: Path, source: Path | None) -> AbstractContextManager[AddFrame]:
        return blurred_clip(path, source)
