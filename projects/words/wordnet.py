"""The nouns of WordNet 3.0, read from its database files."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Synset:
    """One sense: its words, and the offsets of what it is a kind of and a part of."""

    words: list[str]
    hypernyms: list[str]
    holonyms: list[str]


class WordNet:
    """
    Attributes:
        synsets: Each sense by its offset.
        senses: Each word's offsets, the most frequent first.
        attested: The nouns and adjectives that occur in WordNet's sample of texts.
        adjectives: Those words, without their senses.
        irregular_plurals: Such as ``geese`` for ``goose``.
        notice: The licence, which must stay with whatever is derived.
    """

    def __init__(self, folder: Path) -> None:
        data = (folder / 'data.noun').read_text().splitlines()
        self.notice = '\n'.join(line[5:].strip() for line in data if line.startswith(' ')) + '\n'
        self.synsets = {line[:8]: _synset(line) for line in data if not line.startswith(' ')}
        self.senses = {
            _spaced(fields[0]): fields[-int(fields[2]) :] for fields in _rows(folder / 'index.noun')
        }
        indices = (folder / f'index.{part}' for part in ('noun', 'adj'))
        self.attested = {_spaced(f[0]) for path in indices for f in _rows(path) if _is_attested(f)}
        self.adjectives = [_spaced(fields[0]) for fields in _rows(folder / 'index.adj')]
        self.irregular_plurals = {
            _spaced(fields[1]): _spaced(fields[0]) for fields in _rows(folder / 'noun.exc')
        }

    def senses_of(self, word: str) -> list[str]:
        """The senses of a word, and then those of its singular."""
        forms = dict.fromkeys([word, word.removesuffix('s')])
        return [sense for form in forms for sense in self.senses.get(form, [])]

    def ancestors(self, sense: str) -> set[str]:
        """Every sense that this one is a kind of."""
        parents = self.synsets[sense].hypernyms
        return set(parents).union(*map(self.ancestors, parents))


def _synset(line: str) -> Synset:
    fields = line.split(' | ')[0].split()
    end = 4 + 2 * int(fields[3], 16)
    pointers = list(zip(fields[end + 1 :: 4], fields[end + 2 :: 4], strict=True))
    return Synset(
        words=[_spaced(word) for word in fields[4:end:2]],
        hypernyms=[target for symbol, target in pointers if symbol == '@'],
        holonyms=[target for symbol, target in pointers if symbol == '#p'],
    )


def _is_attested(fields: list[str]) -> bool:
    return fields[-int(fields[2]) - 1] != '0'


def _rows(path: Path) -> Iterator[list[str]]:
    return (line.split() for line in path.read_text().splitlines() if not line.startswith(' '))


def _spaced(word: str) -> str:
    return word.replace('_', ' ')
