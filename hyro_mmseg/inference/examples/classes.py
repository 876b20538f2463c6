"""Telling the examples among a user's classes from the words, and listing both in a vocabulary."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, cast

from hyro_mmseg.errors import InputError
from hyro_mmseg.inference.examples.example import Example
from hyro_mmseg.inference.words.resolving import Classes, is_class_list, names_a_list, to_vocabulary
from hyro_mmseg.io.samples import FOLDER, Sample, find_sample, load_samples
from hyro_mmseg.vocabulary import BACKGROUND, Vocabulary, is_example

Shown = Example | Sample
Prompts = str | Shown | Sequence[str | Shown]
AnyClasses = Classes | Mapping[str, Prompts] | Sequence[str | Mapping[str, Prompts]]
"""As ``Classes``, but a dict's prompts may be examples, and a list of names may hold such dicts."""


class Split(NamedTuple):
    """Classes, of which some have examples.

    Attributes:
        words: The classes that have words, without their examples, or ``None`` if none has.
        examples: By the name of their class.
        order: The names as they were given.
    """

    words: Classes | None
    examples: dict[str, list[Shown]]
    order: list[str]


def split_examples(classes: AnyClasses | None) -> Split:
    """Take the examples out of classes in any form. Classes without any stay as they are."""
    classes = list(classes) if isinstance(classes, Iterator) else classes
    if isinstance(classes, str | os.PathLike) and (Path(classes).parent / FOLDER).is_dir():
        return _split_class_list(classes)
    if isinstance(classes, Vocabulary) and any(map(is_example, classes.prompts)):
        names = classes.names
        split = _split_prompts({name: classes.prompts_of(i) for i, name in enumerate(names)})
        worded = [i for i in range(len(names)) if not all(map(is_example, classes.prompts_of(i)))]
        return split._replace(words=classes.without_examples().subset(worded) if worded else None)
    if isinstance(classes, Mapping) and (split := _split_prompts(classes)).examples:
        return split
    if isinstance(classes, list | tuple) and (split := _split_names(classes)).examples:
        return split
    return Split(classes, {}, [])  # type: ignore[arg-type]


def _split_class_list(path: str | os.PathLike) -> Split:
    """An output folder's ``classes.json`` brings the examples that lie beside it."""
    if is_class_list(path):
        vocabulary = to_vocabulary(path)
        if _held := load_samples(Path(path).parent, vocabulary.prompts):
            return split_examples(vocabulary)
    return Split(path, {}, [])


def _split_prompts(classes: Mapping) -> Split:
    words, examples = {}, {}
    for name, given in classes.items():
        prompts = list(given) if isinstance(given, list | tuple) else [given]
        prompts = [find_sample(p) if isinstance(p, str) and is_example(p) else p for p in prompts]
        if shown := [prompt for prompt in prompts if isinstance(prompt, Shown)]:
            examples[name] = shown
            given = [prompt for prompt in prompts if not isinstance(prompt, Shown)]
        if not shown or given:
            words[name] = given
    return Split(words or None, examples, list(classes))


def _split_names(classes: Sequence) -> Split:
    """In ``'item|example:…'`` the name is no word. It is one in ``'dog|dog|example:…'``."""
    words, order = [], []
    examples: dict[str, list[Shown]] = {}
    for item in classes:
        if isinstance(item, str) and not any(map(is_example, item.split('|'))):
            words.append(item)
            order.append(item.partition('|')[0].strip())
            continue
        if isinstance(item, str):
            name, *prompts = item.split('|')
            item = {name: prompts}
        elif not isinstance(item, Mapping):
            if isinstance(item, Shown):
                raise InputError("An example needs the name of its class: {'my bag': [example]}.")
            return Split(None, {}, [])  # Reading it as a name says what is wrong.
        split = _split_prompts(item)
        for name, own in cast(dict, split.words or {}).items():
            words.append('|'.join(dict.fromkeys([name, *([own] if isinstance(own, str) else own)])))
        for name, shown in split.examples.items():
            examples.setdefault(name, []).extend(shown)
        order += split.order
    has_dict = any(isinstance(item, Mapping) for item in classes)  # What the page sends has none.
    is_list = has_dict and len(words) == 1 and names_a_list(words[0])
    return Split(words[0] if is_list else words or None, examples, list(dict.fromkeys(order)))


def list_examples(
    split: Split,
    samples: Mapping[str, Sequence[Sample]],
    background: bool,
    read_words: Callable[[Classes], Vocabulary],
) -> Vocabulary:
    """Read the words as if there were no examples, and then add each class's ``samples``."""
    prompts = {name: list(dict.fromkeys(s.prompt for s in own)) for name, own in samples.items()}
    if BACKGROUND in (str(name).casefold() for name in prompts):
        raise InputError('The background takes no examples. Give a class negative ones instead.')
    words = None if split.words is None else read_words(split.words)
    alone = [name for name in prompts if words is None or name not in words.names]
    for name in alone:
        if all(sample.is_negative for sample in samples[name]):
            raise InputError(f'{name!r} has only negative examples. Add a word, or a positive one.')
    if words is None:
        background |= len(prompts) == 1  # A lone class would get every pixel.
        return Vocabulary.from_names([*prompts, *[BACKGROUND] * background], prompts)
    both = {
        n: [*words.prompts_of(i), *prompts[n]] for i, n in enumerate(words.names) if n in prompts
    }
    order = [name for name in split.order if name in alone or name in words.names]
    if len(order) < len(split.order):  # A class list's names come first, but for its background.
        order = [*words.names[: len(words) - (words.background == len(words) - 1)], *alone]
    added = {order.index(name): (name, prompts[name]) for name in alone}
    return words.with_prompts(both).with_classes(added)


def spell_out(words: Sequence[object], vocabulary: Vocabulary) -> tuple[str, ...]:
    """Give the typed ``words`` of a vocabulary as a list of names that holds its examples too."""
    texts = tuple(word for word in words if isinstance(word, str))
    if not any(map(is_example, vocabulary.prompts)):
        return texts
    typed, spelled = {word.partition('|')[0].strip(): word for word in texts}, []
    for index, name in enumerate(vocabulary.names):
        examples = list(filter(is_example, vocabulary.prompts_of(index)))
        if len(examples) == len(vocabulary.prompts_of(index)):
            spelled.append('|'.join([name, *examples]))
        elif name in typed:
            spelled.append(with_examples(plain_word(typed[name]), examples))
        elif index != vocabulary.background:
            return ()  # They came from a class list.
    return tuple(spelled)


def with_examples(word: str, examples: Sequence[str]) -> str:
    """Spell out a class that has that word, or those synonyms, and the prompts ``examples``."""
    return '|'.join([word, *[word] * ('|' not in word), *examples]) if examples else word


def plain_word(word: str) -> str:
    """Take the examples out of a class that is spelled out."""
    parts = word.split('|')
    if not any(map(is_example, parts)):
        return word
    return '|'.join(dict.fromkeys(part for part in parts if not is_example(part)))
