"""From the ways that people name classes to a vocabulary."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from PIL import Image

from hyro_mmseg.datasets import BENCHMARKS
from hyro_mmseg.datasets.class_list import read_class_list
from hyro_mmseg.errors import InputError
from hyro_mmseg.vocabulary import Vocabulary

Classes = Vocabulary | str | os.PathLike | Iterable[str] | Mapping[str, str | Sequence[str]]

_PICTURE_SUFFIXES = ('.jpg', '.jpeg', '.png', '.webp', '.heic', '.avif', '.tif', '.tiff', '.bmp')
_LIST_SUFFIXES = ('.txt', '.csv', '.tsv', '.json', '.names', '.yaml', '.yml', '.xml')


def names_a_list(word: str) -> bool:
    """Whether a lone word stands for a benchmark or a file, rather than for one class."""
    path = Path(word)
    is_path = bool(path.suffix or path.parent.parts) and os.path.isfile(os.path.expanduser(word))
    return word in BENCHMARKS or path.suffix.lower() in _LIST_SUFFIXES or is_path


def is_class_list(classes: Classes) -> bool:
    """Whether the classes are given as a file or as a benchmark's name."""
    return isinstance(classes, os.PathLike) or (isinstance(classes, str) and names_a_list(classes))


def to_vocabulary(classes: Classes, any_script: bool = False) -> Vocabulary:
    """Read names, a dict of each name's prompts, a class list's file, or a benchmark's name.

    ``'sofa|couch'`` is a class ``sofa`` with two prompts. Any other bare string is one class.
    See :func:`~hyro_mmseg.vocabulary.prompts_among` for ``any_script``.
    """
    if isinstance(classes, Vocabulary):
        return classes
    _refuse_pictures([classes])
    if is_class_list(classes):
        if classes in BENCHMARKS:
            return Vocabulary.of_benchmark(str(classes))
        return read_class_list(Path(str(classes)), any_script).vocabulary
    if isinstance(classes, Mapping):
        for name, asked in classes.items():
            _refuse_pictures(asked if isinstance(asked, list | tuple) else [asked])
            if not isinstance(asked, Iterable):
                raise InputError(f'Class {name!r} needs a prompt or a list of them, not {asked!r}.')
        return Vocabulary.from_names(classes, classes)
    if not isinstance(classes, Iterable) or isinstance(classes, set | frozenset):
        raise InputError(f'Give the classes as a list of names, not as {type(classes).__name__}.')

    if isinstance(classes, str) and ',' in classes:
        raise InputError(f'{classes!r} would be one class. Give a list of names.')
    words = [classes] if isinstance(classes, str) else list(classes)
    _refuse_pictures(words)
    vocabulary = Vocabulary.from_words(words, any_script)
    if files := [word for word in words if word.lower().endswith(_LIST_SUFFIXES)]:
        raise InputError(f'Give the class list {files[0]} alone, not in a list of names.')
    if repeated := [name for name, count in Counter(vocabulary.names).items() if count > 1]:
        raise InputError(f'The class {repeated[0]!r} is named twice.')
    return vocabulary


def _refuse_pictures(given: Iterable[object]) -> None:
    """Refuse a picture, an array of pixels or a picture's path in the place of a word."""
    for item in given:
        is_path = isinstance(item, str | os.PathLike) and str(item).lower().endswith(
            _PICTURE_SUFFIXES
        )
        if is_path or isinstance(item, Image.Image) or getattr(item, 'ndim', 0) > 1:
            raise InputError(
                f'A class is named in words, and {item if is_path else "one of these"} is a '
                'picture. To teach a class by examples, use hyro tune.'
            )
