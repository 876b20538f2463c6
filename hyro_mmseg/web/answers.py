"""What the page shows for a photo and some words."""

import hashlib
import html
import re
import tempfile
from collections import OrderedDict, deque
from pathlib import Path
from typing import NamedTuple

from hyro_mmseg.apis import Prediction, Predictor
from hyro_mmseg.apis.drawing import draw_overlay
from hyro_mmseg.apis.output_folder import OutputFolder
from hyro_mmseg.apis.predictor import EncodedPhoto
from hyro_mmseg.datasets.files import read_image, upright_size
from hyro_mmseg.errors import InputError
from hyro_mmseg.formats.writer import hex_colours

MAX_WORDS, MAX_PIXELS = 200, 25_000_000
_PHOTOS_KEPT, _ANSWERS_KEPT = 4, 32
_SHOWN_SIZE = (1600, 1600)


class Answer(NamedTuple):
    """The overlay's file, the legend as HTML, the files to download, and each class's share."""

    overlay: Path
    legend: str
    downloads: list[Path]
    shares: dict[str, float]


class Answers:
    """Label visitors' photos, one at a time. A photo is known by its bytes, and encoded once."""

    def __init__(self, predictor: Predictor, folder: Path) -> None:
        self._predictor, self._folder = predictor, folder
        self._encoded: OrderedDict[bytes, EncodedPhoto] = OrderedDict()
        self._written: deque[tempfile.TemporaryDirectory] = deque()

    def __call__(
        self, photo: Path | None, words: str, background: bool, threshold: float, refine: bool
    ) -> Answer:
        if photo is None:
            raise InputError('Add a photo first.')
        names = [
            word.strip() for word in re.split('[,\uff0c\u3001\n]', words or '') if word.strip()
        ]
        if not names:
            raise InputError('Type one or more words, with commas between them.')
        if (count := sum(name.count('|') + 1 for name in names)) > MAX_WORDS:
            raise InputError(f'There are {count:,} words, and this page takes {MAX_WORDS}.')
        vocabulary = self._predictor.vocabulary(names, background or bool(threshold))
        result = self._predictor.predict(
            self._encode(photo), vocabulary, threshold=threshold or None, refine=refine
        )
        notes = [self._predictor.unfamiliar(vocabulary)]
        if len(vocabulary) == 1:
            notes.append('With one word, every pixel gets it. Add others, or the background.')
        return self._write(result, photo, [note for note in notes if note])

    def _encode(self, photo: Path) -> EncodedPhoto:
        key = hashlib.sha256(photo.read_bytes()).digest()
        if key not in self._encoded:
            try:
                height, width = upright_size(photo)
                pixels = read_image(photo) if height * width <= MAX_PIXELS else None
            except InputError as error:
                raise InputError(f'{photo.name} cannot be read as a photo.') from error
            if pixels is None:
                raise InputError(
                    f'{photo.name} is {width:,} x {height:,} pixels, and this page takes '
                    f'{MAX_PIXELS:,} in all. Shrink it, or use `hyro predict`.'
                )
            self._encoded[key] = self._predictor.encode(pixels)
        self._encoded.move_to_end(key)
        if len(self._encoded) > _PHOTOS_KEPT:
            self._encoded.popitem(last=False)
        return self._encoded[key]

    def _write(self, result: Prediction, photo: Path, notes: list[str]) -> Answer:
        self._written.append(tempfile.TemporaryDirectory(dir=self._folder))
        if len(self._written) > _ANSWERS_KEPT:
            self._written.popleft().cleanup()
        folder = Path(self._written[-1].name)
        with OutputFolder(folder, result.vocabulary, formats=['coco', 'cutout']) as out:
            stem = out.save(result, photo, Path(photo.name))
        overlay = draw_overlay(result.image, result.labels, result.vocabulary, named=())
        overlay.thumbnail(_SHOWN_SIZE)
        overlay.save(shown := folder / 'overlay.jpg', quality=92)
        files = [
            folder / name for name in (f'{stem}.labels.png', 'classes.json', 'annotations.json')
        ]
        files += sorted(folder.glob('cutouts/*.png'))
        return Answer(shown, _legend(result, notes), files, result.areas)


def _legend(result: Prediction, notes: list[str]) -> str:
    colours = dict(zip(result.names, hex_colours(result.vocabulary), strict=True))
    if result.vocabulary.background is not None:
        colours[result.names[result.vocabulary.background]] = 'transparent'
    rows = (
        f'<li><span style="background:{colours[name]}"></span><bdi>{html.escape(name)}</bdi>'
        f'<output>{share:.1%}</output></li>'
        for name, share in sorted(result.areas.items(), key=lambda item: -item[1])
    )
    return f'<ul>{"".join(rows)}</ul>' + ''.join(f'<p>{html.escape(note)}</p>' for note in notes)
