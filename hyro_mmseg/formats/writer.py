"""What every writer does."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hyro_mmseg.errors import InputError
from hyro_mmseg.vocabulary import Vocabulary

if TYPE_CHECKING:
    from hyro_mmseg.apis.prediction import Prediction

MAKER = 'hyro-mmseg'
_SIGNED_WITHIN = 2**24


class Region(NamedTuple):
    """All the pixels of one class in a photo, and their mean confidence."""

    id: int
    name: str
    mask: np.ndarray
    score: float


class Writer(ABC):
    """Write predictions in one format, into a folder.

    Attributes:
        output: The file or subfolder that it writes.
        signature: Bytes that any earlier file of that name must hold, to be written over.
        names_photos: A tool that reads it needs the photos as files too.
    """

    output: str
    signature = MAKER.encode()
    names_photos = False

    def __init__(self, folder: Path, vocabulary: Vocabulary) -> None:
        self.path, self.vocabulary = folder / self.output, vocabulary
        self._refuse_foreign(self.path)

    @abstractmethod
    def add(self, prediction: 'Prediction', stem: str, photo: str) -> None:
        """Take one photo's result. ``stem`` names its files, and ``photo`` is its own name."""

    def close(self) -> None:  # noqa: B027
        """Write the files that describe all the photos together."""

    def _refuse_foreign(self, path: Path) -> None:
        if not path.is_file():
            return
        with path.open('rb') as file:  # It is near the start, or in an archive's last bytes.
            start = file.read(_SIGNED_WITHIN)
            file.seek(max(0, path.stat().st_size - len(self.signature)))
            ours = self.signature in start + file.read()
        if not ours:
            raise InputError(f'{path} is not ours to write over. Move it, or use another folder.')


def regions_of(prediction: 'Prediction') -> Iterator[Region]:
    """The classes that a photo shows, apart from the background."""
    for index, score in prediction.class_confidences.items():
        if index != prediction.vocabulary.background:
            yield Region(
                index, prediction.names[index], prediction.labels == index, round(score, 4)
            )


def hex_colours(vocabulary: Vocabulary) -> list[str]:
    return [f'#{bytes(colour).hex()}' for colour in vocabulary.palette]


def check_xml_text(*names: str) -> None:
    for name in names:
        if re.search('[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]', name):
            raise InputError(f'XML cannot hold a character of {name!r}. Rename it.')
