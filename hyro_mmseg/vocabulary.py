"""What a model is asked to find, and the class tables of the benchmarks."""

import colorsys
import csv
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, lru_cache
from itertools import filterfalse
from pathlib import Path
from typing import Any

from hyro_mmseg.errors import InputError
from hyro_mmseg.limits import MAX_CLASSES, check_class_count, check_name_lengths

IGNORE_INDEX = 65535
"""Marks an unlabelled pixel. MMSeg's 255 is a class in any larger vocabulary."""

BACKGROUND = 'background'

DESCRIPTION = 'description:'
"""Starts the one prompt of a class that is chosen among objects, such as ``the left dog``."""

_EXAMPLE = re.compile('(not-)?example:[0-9a-f]{16}-[0-9a-f]{16}')

_TABLES = {
    'ade847': 'ade847.tsv',
    'pc459': 'pc459.tsv',
    'ade150': 'ade150.tsv',
    'pc59': 'pc59.tsv',
    'pc60': 'pc59.tsv',
    'coco-stuff': 'coco-stuff171.tsv',
    'coco-object': 'coco-stuff171.tsv',
    'cityscapes': 'cityscapes19.tsv',
    'coco-panoptic': 'coco-panoptic133.tsv',
    'voc20': 'voc20.tsv',
    'voc20b': 'voc20.tsv',
    'shapes': 'shapes.tsv',
}

BENCHMARK_NAMES = tuple(_TABLES)
COCO_THINGS = 80  # Both of COCO's class tables start with them.

# The published protocol finds VOC's background by asking for the things that it is made of.
_VOC_BACKGROUND = (
    'bag', 'bed', 'bench', 'book', 'building', 'cabinet', 'ceiling', 'cloth', 'computer', 'cup',
    'door', 'fence', 'floor', 'flower', 'food', 'grass', 'ground', 'keyboard', 'light', 'mountain',
    'mouse', 'curtain', 'platform', 'sign', 'plate', 'road', 'rock', 'shelves', 'sidewalk', 'sky',
    'snow', 'bedclothes', 'track', 'tree', 'truck', 'wall', 'water', 'window', 'wood',
)  # fmt: skip


@dataclass(frozen=True)
class Vocabulary:
    """Class names, the prompts that ask for them, and the class of each prompt.

    A prompt is a bare phrase such as ``traffic light``; the model puts it into its own template.
    A pixel goes to the class of its best prompt. ``colours``, if given, are RGB, one a class.
    An example is listed among the prompts too, after any words, by the hashes of its pixels.
    """

    names: tuple[str, ...]
    prompts: tuple[str, ...]
    votes: tuple[int, ...]
    colours: tuple[tuple[int, ...], ...] = ()

    def __post_init__(self) -> None:
        for field in ('names', 'prompts', 'votes'):
            object.__setattr__(self, field, _as_tuple(getattr(self, field)))
        object.__setattr__(self, 'colours', tuple(map(tuple, self.colours)))
        if not self.names:
            raise InputError(f'A vocabulary has 1 to {MAX_CLASSES:,} classes, not 0.')
        check_class_count(len(self.names), len(self.prompts))
        for index, name in enumerate(self.names):
            if not _is_text(name):
                raise InputError(f'Class {index} has no name: got {name!r}.')
        if len(self.votes) != len(self.prompts) or set(self.votes) != set(range(len(self))):
            raise InputError('Each prompt must belong to one class, and each class needs a prompt.')
        for prompt, vote in zip(self.prompts, self.votes, strict=True):
            if not _is_text(prompt):
                raise InputError(f'Class {self.names[vote]!r} has an empty prompt.')
        check_name_lengths((*self.names, *self.prompts))
        for text in (*self.names, *self.prompts):
            if re.search('[\ud800-\udfff]', text):  # No file or terminal could take it.
                raise InputError(f'The name {text!r} is not valid Unicode. Type it again.')
        if self.colours and len(self.colours) != len(self):
            raise InputError(f'There are {len(self.colours)} colours for {len(self)} classes.')

    @classmethod
    def of(cls, value: 'Vocabulary | str | Sequence[str] | Mapping') -> 'Vocabulary':
        """Read what a config can hold: a benchmark's name, class names, or a dict of the fields.

        Among names, ``'sofa|couch'`` is a class ``sofa`` with two prompts.
        """
        if isinstance(value, Vocabulary):
            return value
        if isinstance(value, str):
            return cls.of_benchmark(value)
        return cls(**value) if isinstance(value, Mapping) else cls.from_words(value)

    @classmethod
    def from_words(cls, words: Iterable[str]) -> 'Vocabulary':
        """One class for each word, where ``'sofa|couch'`` is a class ``sofa`` with two prompts."""
        words = cls.from_names(words).names  # This names any that is empty or not text.
        phrases = [[part.strip() for part in word.split('|')] for word in words]
        prompts = {own[0]: [*dict.fromkeys(own)] for own in phrases if own[1:]}
        return cls.from_names([name for name, *_ in phrases], prompts)

    @classmethod
    def from_names(
        cls, names: str | Iterable[str], prompts: Mapping[str, Sequence[str]] | None = None
    ) -> 'Vocabulary':
        """One class for each name; a bare string is one name.

        A class is asked for by its entry in ``prompts``, or else by its name up to the first
        ``', '``, so that ``building, edifice`` asks for ``building``.
        """
        names, prompts = _as_tuple(names), prompts or {}
        check_class_count(len(names))
        if unknown := sorted(set(prompts) - set(names)):
            raise InputError(f'There are prompts for {unknown[0]!r}, which is not a class.')
        pairs = [
            (prompt, index)
            for index, name in enumerate(names)
            for prompt in _as_tuple(prompts.get(name, str(name).split(', ')[0]))
        ]
        return cls(names, tuple(p for p, _ in pairs), tuple(index for _, index in pairs))

    @classmethod
    def of_benchmark(cls, benchmark: str) -> 'Vocabulary':
        """The vocabulary that a benchmark's published scores were made with."""
        prompts: dict[str, Sequence[str]] = {}
        if benchmark == 'voc20b':
            prompts[BACKGROUND] = _VOC_BACKGROUND
        elif benchmark == 'coco-object':
            prompts[BACKGROUND] = [name for _, name in class_table('coco-stuff')[COCO_THINGS:]]
        return cls.from_names([name for _, name in class_table(benchmark)], prompts)

    def prompts_of(self, index: int) -> list[str]:
        """The prompts that ask for the class with that index."""
        return [p for p, vote in zip(self.prompts, self.votes, strict=True) if vote == index]

    def words_of(self, index: int) -> list[str]:
        """The prompts of a class that are words, and neither examples nor a description."""
        return list(filter(is_word, self.prompts_of(index)))

    def has_examples(self, index: int) -> bool:
        return any(map(is_example, self.prompts_of(index)))

    def with_prompts(self, prompts: Mapping[str, str | Sequence[str]]) -> 'Vocabulary':
        """Replace the prompts of the classes that ``prompts`` names. Other keys are passed over."""
        changed = {index: prompts[name] for index, name in enumerate(self.names) if name in prompts}
        if not changed:
            return self
        pairs = [
            pair for pair in zip(self.prompts, self.votes, strict=True) if pair[1] not in changed
        ]
        pairs += [(prompt, index) for index, own in changed.items() for prompt in _as_tuple(own)]
        return replace(self, prompts=tuple(p for p, _ in pairs), votes=tuple(v for _, v in pairs))

    def with_classes(self, added: Mapping[int, tuple[str, Sequence[str]]]) -> 'Vocabulary':
        """Insert classes, each as its name and prompts, so that they get those indices.

        Any field that a subclass keeps for each class has ``None`` for them.
        """
        if not added:
            return self
        places = [index for index in range(len(self) + len(added)) if index not in added]

        def spread(old: Sequence, new: Mapping[int, object]) -> tuple:
            both = {**dict(zip(places, old, strict=True)), **new}
            return tuple(both[index] for index in sorted(both))

        names = spread(self.names, {index: name for index, (name, _) in added.items()})
        pairs = [(p, places[vote]) for p, vote in zip(self.prompts, self.votes, strict=True)]
        pairs += [(prompt, index) for index, (_, own) in added.items() for prompt in own]
        changes: dict[str, Any] = {
            field.name: spread(old, dict.fromkeys(added))
            for field in fields(self)[len(fields(Vocabulary)) :]
            if (old := getattr(self, field.name))
        }
        if self.colours:
            changes['colours'] = spread(self.colours, {i: colours_of(names)[i] for i in added})
        prompts, votes = zip(*pairs, strict=True)
        return replace(self, names=names, prompts=prompts, votes=votes, **changes)

    def without_examples(self) -> 'Vocabulary':
        """Leave the examples out. A class that had nothing else is asked for by its name."""
        owners = {v for p, v in zip(self.prompts, self.votes, strict=True) if is_example(p)}
        rest = {self.names[i]: [*filterfalse(is_example, self.prompts_of(i))] for i in owners}
        return self.with_prompts({name: own or name for name, own in rest.items()})

    def subset(self, classes: Sequence[int]) -> 'Vocabulary':
        """Keep the classes with those indices, numbered in that order, and their prompts."""
        new = {old: index for index, old in enumerate(classes)}
        kept = [index for index, vote in enumerate(self.votes) if vote in new]
        return Vocabulary(
            tuple(self.names[old] for old in classes),
            tuple(self.prompts[index] for index in kept),
            tuple(new[self.votes[index]] for index in kept),
            tuple(self.colours[old] for old in classes if self.colours),
        )

    @property
    def class_of_prompt(self) -> tuple[int, ...]:
        """The index of each prompt's class. Files and configs store it as ``votes``."""
        return self.votes

    @property
    def descriptions(self) -> dict[int, str]:
        """The phrase of each class that is given by a description, by the class's index."""
        pairs = zip(self.prompts, self.votes, strict=True)
        return {i: p.removeprefix(DESCRIPTION) for p, i in pairs if p.startswith(DESCRIPTION)}

    @property
    def background(self) -> int | None:
        """The index of the class that is named ``background``, if there is one."""
        names = [name.casefold() for name in self.names]
        return names.index(BACKGROUND) if BACKGROUND in names else None

    @property
    def palette(self) -> list[list[int]]:
        """An RGB colour for each class."""
        return [list(colour) for colour in self.colours] or colours_of(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __deepcopy__(self, memo: dict) -> 'Vocabulary':
        return self  # MMEngine deep-copies whatever travels with a sample.


def is_example(prompt: str) -> bool:
    """Whether a prompt stands for an example, or for a negative one."""
    return bool(_EXAMPLE.fullmatch(prompt))


def is_word(prompt: str) -> bool:
    """Whether a prompt is for the text encoder."""
    return not (is_example(prompt) or prompt.startswith(DESCRIPTION))


@cache
def class_table(benchmark: str) -> tuple[tuple[int, str], ...]:
    """A benchmark's classes in order, each as its id in the official label files and its name."""
    if benchmark not in _TABLES:
        raise InputError(f'{benchmark!r} is not a benchmark. Choose from {", ".join(_TABLES)}.')
    path = Path(__file__).parent / 'assets' / 'classes' / _TABLES[benchmark]
    with path.open(encoding='utf-8', newline='') as file:
        rows = csv.DictReader(file, delimiter='\t', quoting=csv.QUOTE_NONE)
        table = tuple((int(row['raw_id']), row['name']) for row in rows)
    if benchmark == 'coco-object':
        return (*table[:COCO_THINGS], (255, BACKGROUND))
    return (*table, (0, BACKGROUND)) if benchmark in ('voc20b', 'pc60') else table


def _as_tuple(items: Iterable) -> tuple:
    return (items,) if isinstance(items, str) else tuple(items)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


_KEPT_APART = 24  # About as many colours as a reader can tell apart.
_RGB_DISTANCE = 110
_SEEN_DISTANCE = 27  # CIEDE2000. Two greens can be far apart in RGB, and still look alike.


def colours_of(names: Sequence[str]) -> list[list[int]]:
    """An RGB colour for each name, made from the name so that it is the same from run to run.

    In a short list, a name whose colour is close to an earlier one's takes a further choice.
    """
    return [list(colour) for colour in _colours_of(tuple(names))]


@lru_cache(maxsize=16)  # Each frame of a video asks again.
def _colours_of(names: tuple[str, ...]) -> list[list[int]]:
    colours: list[list[int]] = []
    used: set[tuple[int, ...]] = set()
    for name in names:
        digest = hashlib.shake_128(name.encode(errors='replace')).digest(96)
        choices = [_colour(*digest[i : i + 3]) for i in range(0, len(digest), 3)]
        # No two classes may share a colour, or a mask in colour could not be read back.
        choices = [choice for choice in choices if tuple(choice) not in used] or choices
        keep_apart = colours and len(names) <= _KEPT_APART
        colours.append(_first_distinct(choices, colours) if keep_apart else choices[0])
        used.add(tuple(colours[-1]))
    return colours


def _first_distinct(choices: list[list[int]], taken: list[list[int]]) -> list[int]:
    """The first choice that is far enough from every taken colour, or else the farthest."""
    import numpy as np
    from skimage import color

    new, old = np.broadcast_arrays(np.array(choices)[:, None], np.array(taken))
    in_rgb = np.linalg.norm(new - old, axis=2)
    seen = color.deltaE_ciede2000(color.rgb2lab(new / 255), color.rgb2lab(old / 255))
    gaps = np.minimum(in_rgb / _RGB_DISTANCE, seen / _SEEN_DISTANCE).min(1)
    return choices[int(gaps.clip(max=1).argmax())]


def _colour(hue: int, saturation: int, value: int) -> list[int]:
    """Never grey or dark, so that it shows on any photo."""
    rgb = colorsys.hsv_to_rgb(hue / 256, 0.5 + saturation / 510, 0.6 + value / 640)
    return [round(255 * channel) for channel in rgb]
