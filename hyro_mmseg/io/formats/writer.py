"""What every format's writer does, and the helpers that they share."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from hyro_mmseg.errors import InputError
from hyro_mmseg.io.copies import clean_copy
from hyro_mmseg.io.photos import Picture
from hyro_mmseg.results.cutouts import Backdrop
from hyro_mmseg.results.prediction import Prediction
from hyro_mmseg.vocabulary import Vocabulary

if TYPE_CHECKING:
    from hyro_mmseg.io.video.frames import FramePrediction

MAKER = 'hyro-mmseg'
JPEG_SUFFIXES = ('.jpg', '.jpeg')


class Files(Protocol):
    """Where a writer puts its files. An output folder records each, and protects edits to it."""

    def writing(self, path: Path) -> AbstractContextManager[Path]:
        """Give a draft to fill, which takes the place of ``path`` once it is complete."""

    def write_text(self, path: Path, text: str) -> None: ...


class ListedPhoto(NamedTuple):
    """A photo in an export that lists many.

    Attributes:
        stem: What its files in the output folder are named after.
        name: The photo's own name, with any subfolders.
        source: Its file, or ``None`` if that has since moved or changed.
        data: What :meth:`Writer.describe` returned for it, perhaps in an earlier run.
        content: A hash of the photo, if it is known.
        bands: Those of a raster that were labelled.
    """

    stem: str
    name: str
    source: Path | None
    data: Any
    content: str = ''
    bands: Sequence[int] = ()


class Writer:
    """Writes predictions in one format, into a folder.

    A format with files for each photo overrides :meth:`photo_paths` and :meth:`write_photo`. One
    with files for the whole folder overrides :meth:`describe` and :meth:`write_listing`. A writer
    keeps nothing between those calls, since a folder is filled by many runs.

    Attributes:
        output: The file or subfolder that it writes.
        companions: The other files that :meth:`write_listing` writes, such as a class list.
        subfolders: The folders that :meth:`write_photo` fills, if not ``output``.
        names_photos: A tool that reads it needs the photos as files too.
        needs_photos: It cannot be written from the labels alone.
        copies_photos: Its files for a photo include a copy of it.
        takes_backdrop: It puts cut-outs on ``backdrop``, if that is set.
    """

    output: str
    companions: tuple[str, ...] = ()
    subfolders: tuple[str, ...] = ()
    names_photos = needs_photos = copies_photos = takes_backdrop = False
    backdrop: Backdrop | None = None

    def __init__(self, folder: Path, vocabulary: Vocabulary) -> None:
        self.path, self.vocabulary = folder / self.output, vocabulary

    @classmethod
    def listing_names(cls) -> list[str]:
        """The files that describe the whole folder."""
        return [cls.output] * bool(Path(cls.output).suffix) + list(cls.companions)

    def photo_paths(self, stem: str, source: Path | None) -> list[Path]:
        """The files that :meth:`write_photo` may write, which are checked before any work."""
        return []

    def write_photo(self, prediction: Prediction, stem: str, files: Files) -> None:
        """Write one photo's own files."""

    def clip_path(self, stem: str) -> Path | None:
        """The finished clip that it makes of a video, if any."""
        return None

    def write_clip(
        self, path: Path, source: Path | None
    ) -> AbstractContextManager[Callable[['FramePrediction'], None]]:
        """Give a function that adds a frame to that clip, which gets the sound of ``source``."""
        raise NotImplementedError

    def describe(self, prediction: Prediction) -> Any:
        """What :meth:`write_listing` needs of one photo, as JSON values.

        It must not depend on the photo's pixels, which may be gone when a corrected label map is
        described again.
        """

    def write_listing(self, photos: Sequence[ListedPhoto], files: Files) -> None:
        """Write the files that describe all the photos together."""


def copy_photo(prediction: Prediction, path: Path, files: Files) -> None:
    """Write a clean copy of a result's photo. A JPEG's is made from its file, to lose nothing."""
    file = prediction.path
    is_jpeg = file is not None and file.suffix.lower() in JPEG_SUFFIXES and file.is_file()
    pixels = Picture(prediction.image, prediction.alpha)
    with files.writing(path) as draft:
        draft.write_bytes(clean_copy(file if file and is_jpeg else pixels, path.suffix))


def hex_colours(vocabulary: Vocabulary) -> list[str]:
    return [f'#{bytes(colour).hex()}' for colour in vocabulary.palette]


def check_xml_text(*names: str) -> None:
    for name in names:
        if re.search('[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]', name):
            raise InputError(f'XML cannot hold a character of {name!r}. Rename it.')
