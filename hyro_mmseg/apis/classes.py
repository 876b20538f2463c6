"""From the ways that people name classes to a vocabulary."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from hyro_mmseg.datasets import BENCHMARKS
from hyro_mmseg.datasets.class_list import prompts_among, read_class_list
from hyro_mmseg.errors import InputError
from hyro_mmseg.palette import colours_of
from hyro_mmseg.vocabulary import Vocabulary

Classes = Vocabulary | str | os.PathLike | Iterable[str] | Mapping[str, str | Sequence[str]]

BACKGROUND = 'background'
_LIST_SUFFIXES = ('.txt', '.csv', '.tsv', '.json', '.names')


def names_a_list(word: str) -> bool:
    """Whether a lone word stands for a benchmark or a file, rather than for one class."""
    path = Path(word)
    is_path = bool(path.suffix or path.parent.parts) and os.path.isfile(os.path.expanduser(word))
    return word in BENCHMARKS or path.suffix.lower() in _LIST_SUFFIXES or is_path


def to_vocabulary(classes: Classes) -> Vocabulary:
    """Read names, a dict of each name's prompts, a class list's file, or a benchmark's name.

    ``'sofa|couch'`` is a class ``sofa`` with two prompts. Any other bare string is one class.
    """
    if isinstance(classes, Vocabulary):
        return classes
    if isinstance(classes, os.PathLike) or (isinstance(classes, str) and names_a_list(classes)):
        if classes in BENCHMARKS:
            return Vocabulary.of_benchmark(str(classes))
        return read_class_list(Path(classes)).vocabulary
    if isinstance(classes, Mapping):
        for name, asked in classes.items():
            if not isinstance(asked, Iterable):
                raise InputError(f'Class {name!r} needs a prompt or a list of them, not {asked!r}.')
        return Vocabulary.from_names(classes, classes)
    if not isinstance(classes, Iterable) or isinstance(classes, set | frozenset):
        raise InputError(f'Give the classes as a list of names, not as {type(classes).__name__}.')

    if isinstance(classes, str) and ',' in classes:
        raise InputError(f'{classes!r} would be one class. Give a list of names.')
    words = [classes] if isinstance(classes, str) else list(classes)
    Vocabulary.from_names(words)  # names any that is empty or not text
    if files := [word for word in words if word.lower().endswith(_LIST_SUFFIXES)]:
        raise InputError(f'Give the class list {files[0]} alone, not in a list of names.')
    phrases = [[part.strip() for part in word.split('|')] for word in words]
    names = [first for first, *_ in phrases]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f'The class {repeated[0]!r} is named twice.')
    return Vocabulary.from_names(names, {own[0]: prompts_among(own) for own in phrases if own[1:]})


def with_background(vocabulary: Vocabulary) -> Vocabulary:
    """Ask for a ``background`` class, added last if need be, by the things that it is made of.

    Those are PAS-20b's 39, less any that another prompt ends in: ``tea cup`` takes ``cup`` out.
    """
    names = list(vocabulary.names)
    if BACKGROUND not in map(str.casefold, names):
        names.append(BACKGROUND)
    index = [name.casefold() for name in names].index(BACKGROUND)
    pairs = zip(vocabulary.prompts, vocabulary.votes, strict=True)
    own = [(prompt, vote) for prompt, vote in pairs if prompt.casefold() != BACKGROUND]
    taken = {prompt.casefold().split()[-1].removesuffix('s') for prompt, _ in own}
    voc = Vocabulary.of_benchmark('voc20b')
    things = [p for p, v in zip(voc.prompts, voc.votes, strict=True) if voc.names[v] == BACKGROUND]
    things = [thing for thing in things if thing.removesuffix('s') not in taken] or [BACKGROUND]
    prompts, votes = zip(*own, *((thing, index) for thing in things), strict=True)
    colours = vocabulary.colours
    if colours:
        colours += tuple(map(tuple, colours_of(names)[len(colours) :]))
    return Vocabulary(tuple(names), prompts, votes, colours)
