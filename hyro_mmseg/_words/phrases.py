"""Reading a class's name as words, and noticing those that no model understands."""

import re

from hyro_mmseg._words.concepts import concept_tree, name_key
from hyro_mmseg.errors import first_few
from hyro_mmseg.vocabulary import Vocabulary

# Not in iPhone or McDonald.
_WORD_BREAK = re.compile(r'(?<=[A-Za-z][a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})')
_IGNORED = {
    'left', 'right', 'leftmost', 'rightmost', 'middle', 'nearest', 'closest', 'farthest',
    'furthest', 'first', 'second', 'third', 'last', 'next', 'near', 'behind', 'beside', 'above',
    'below', 'under', 'biggest', 'largest', 'smallest', 'tallest', 'bigger', 'larger', 'smaller',
    'taller', 'two', 'three', 'not', 'no', 'without', 'except', 'red', 'orange', 'yellow', 'green',
    'blue', 'purple', 'pink', 'brown', 'black', 'white', 'grey', 'gray', 'silver', 'big', 'large',
    'small', 'little', 'tall',
}  # fmt: skip


def as_words(name: str) -> str:
    """Spell ``parked_car`` and ``ParkedCar`` as ``parked car``. Other names stay as they are."""
    if ' ' not in name and _WORD_BREAK.search(name):
        name = _WORD_BREAK.sub(' ', name).lower()
    return re.sub('_+', ' ', name).strip() or name


def not_understood(vocabulary: Vocabulary) -> str:
    """Word a warning about classes such as ``the left dog``, or return ``''``."""
    doubts = [
        f'{word!r} in {name!r}'
        for name in vocabulary.names
        for word in _ignored_words(name.split(', ')[0])
    ]
    if not doubts:
        return ''
    return (
        f'May be ignored, so that others are labelled too: {first_few(doubts, 5)}. The model has '
        'little sense of position, size, number, colour or negation.'
    )


def _ignored_words(phrase: str) -> list[str]:
    """The words of a phrase that single out some of a kind, unless they belong to its name."""
    key = name_key(as_words(phrase))
    if ' ' not in key or concept_tree().find(key):
        return []
    return [word for word in key.split() if word in _IGNORED]
