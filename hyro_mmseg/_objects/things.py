"""Which classes are split into objects."""

from collections.abc import Sequence

from hyro_mmseg._words.concepts import countable_classes
from hyro_mmseg.errors import InputError, first_few
from hyro_mmseg.vocabulary import Vocabulary

Objects = bool | str | Sequence[str]
"""``True`` for the classes that can be counted, or else the names of those to split."""


def things_of(vocabulary: Vocabulary, objects: Objects) -> tuple[int, ...]:
    """Check a request for objects, and return the indices of the classes that it splits."""
    if isinstance(objects, bool):
        return countable_classes(vocabulary) if objects else ()
    names = [objects] if isinstance(objects, str) else objects
    if not isinstance(names, list | tuple | set):
        raise InputError(f'objects is True, or the names of the classes to split, not {objects!r}.')
    if unknown := [name for name in names if name not in vocabulary.names]:
        known = first_few(map(repr, vocabulary.names), 10)
        raise InputError(
            f'{unknown[0]!r} cannot be split into objects: it is not among the classes, which are '
            f'{known}.'
        )
    return tuple(index for index, name in enumerate(vocabulary.names) if name in names)
