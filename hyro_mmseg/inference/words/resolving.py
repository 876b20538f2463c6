"""Deciding by which prompts each class is asked for. Every route does that here."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from PIL import Image

from hyro_mmseg.errors import InputError
from hyro_mmseg.inference.words.background import background_words, with_background
from hyro_mmseg.inference.words.descriptions import read_description
from hyro_mmseg.inference.words.expansion import ExpandedVocabulary, can_expand, expand
from hyro_mmseg.inference.words.senses import as_words
from hyro_mmseg.io.class_lists import read_class_list
from hyro_mmseg.io.suffixes import PHOTO_SUFFIXES
from hyro_mmseg.models.segmentor import Segmentor
from hyro_mmseg.vocabulary import BACKGROUND, BENCHMARK_NAMES, DESCRIPTION, Vocabulary

Classes = Vocabulary | str | os.PathLike | Iterable[str] | Mapping[str, str | Sequence[str]]


def resolve(
    model: Segmentor, classes: Classes, background: bool = False, trained_on: Sequence[str] = ()
) -> Vocabulary:
    """Read a user's classes in any form, and ask for each bare word by what it means.

    A description brings a background with it, for the things of its kind that it does not mean.

    Args:
        background: Add a class for the pixels that fit none of the others.
        trained_on: The prompts that the model was trained on, which may make up that class.
    """
    vocabulary = resolve_literally(model, classes)
    is_benchmark = isinstance(classes, str) and classes in BENCHMARK_NAMES
    is_final = is_benchmark or isinstance(classes, Vocabulary)
    is_listed = isinstance(classes, Mapping) or is_class_list(classes)
    described = {} if is_final else _described(model, vocabulary, trained_on, is_listed)
    if described:
        others = [index for index in range(len(vocabulary)) if index not in described]
        vocabulary = vocabulary.subset(others) if others else Vocabulary.from_names(BACKGROUND)
        background = True
    if not (is_final or isinstance(classes, Mapping)):  # The prompts of those are settled.
        vocabulary = _through_the_tree(model, vocabulary, background, trained_on)
    elif background:
        vocabulary = _with_usual_background(model, vocabulary, trained_on)
    return vocabulary.with_classes(described)


def _described(
    model: Segmentor, vocabulary: Vocabulary, trained_on: Sequence[str], is_listed: bool
) -> dict[int, tuple[str, list[str]]]:
    """Give the name and the prompt of each class that is a description.

    In a class list, ``red apple`` is a kind's name, so there a description starts with ``the``.
    """
    known = {*model.prompts, *trained_on, *(name for tuned in model.tuned for name in tuned.names)}
    described = {}
    for index, name in enumerate(vocabulary.names):
        phrase, *further = vocabulary.prompts_of(index)
        may_be = not further and known.isdisjoint([name, phrase]) and index != vocabulary.background
        if may_be and phrase.lower().startswith('the ' * is_listed) and read_description(phrase):
            described[index] = name, [DESCRIPTION + phrase]
    return described


def resolve_listed(
    model: Segmentor,
    vocabulary: Vocabulary,
    background: bool = False,
    trained_on: Sequence[str] = (),
) -> Vocabulary:
    """Do as :func:`resolve` does with the class list that gave a data set this vocabulary."""
    return _through_the_tree(model, with_model_prompts(model, vocabulary), background, trained_on)


def _through_the_tree(
    model: Segmentor, vocabulary: Vocabulary, background: bool, trained_on: Sequence[str]
) -> Vocabulary:
    bare = _bare_classes(model, vocabulary, trained_on)
    names = vocabulary.names
    vocabulary = vocabulary.with_prompts(
        {names[i]: words for i, word in bare.items() if (words := as_words(word)) != word}
    )
    if background and _given_background(model, vocabulary):
        vocabulary, background = _with_usual_background(model, vocabulary, trained_on), False
    expandable = bare and can_expand(model, trained_on)
    if expandable and (expanded := expand(model, vocabulary, bare, background)):
        return expanded
    return _with_usual_background(model, vocabulary, trained_on) if background else vocabulary


def resolve_literally(
    model: Segmentor, classes: Classes, background: bool = False, trained_on: Sequence[str] = ()
) -> Vocabulary:
    """Do as :func:`resolve` does, but ask for each word as it is written.

    Prompts that are given with a name come first, then the model's own, then the name itself.
    """
    vocabulary = to_vocabulary(classes)
    typed = () if is_class_list(classes) else _with_own_prompts(vocabulary, model.prompts)
    vocabulary = with_model_prompts(model, vocabulary, keep=typed)
    return _with_usual_background(model, vocabulary, trained_on) if background else vocabulary


def with_model_prompts(
    model: Segmentor, vocabulary: Vocabulary, keep: Collection[str] = ()
) -> Vocabulary:
    """Apply ``model.prompts`` to all classes but ``keep``, then the prompts of ``hyro tune``."""
    prompts = {name: own for name, own in model.prompts.items() if name not in keep}
    vocabulary = _readable(model, vocabulary.with_prompts(prompts))
    for tuned in reversed(model.tuned):
        vocabulary = tuned.as_tuned(vocabulary)
    return vocabulary


def _readable(model: Segmentor, vocabulary: Vocabulary) -> Vocabulary:
    """For a text encoder that reads only English, keep a class's Latin prompts if it has any.

    It finds all other scripts alike, and they would win pixels.
    """
    if all(map(str.isascii, vocabulary.prompts)) or model.backbone.multilingual:
        return vocabulary
    latin = {
        name: [one for one in vocabulary.prompts_of(index) if re.search('[A-Za-z0-9]', one)]
        for index, name in enumerate(vocabulary.names)
    }
    return vocabulary.with_prompts({name: own for name, own in latin.items() if own})


def _with_own_prompts(vocabulary: Vocabulary, names: Collection[str]) -> list[str]:
    """Pick those of the names that the vocabulary asks for by more than the bare name."""
    return [
        name
        for index, name in enumerate(vocabulary.names)
        if name in names and vocabulary.prompts_of(index) != [*Vocabulary.from_names(name).prompts]
    ]


def _bare_classes(
    model: Segmentor, vocabulary: Vocabulary, trained_on: Sequence[str]
) -> dict[int, str]:
    """Give the word of each class that has no prompts from the user, the model or tuning."""
    settled = {*model.prompts, *(name for tuned in model.tuned for name in tuned.names)}
    settled.update(_with_own_prompts(vocabulary, set(vocabulary.names)))
    settled.update(word for word in trained_on if as_words(word) != word)
    return {
        index: vocabulary.prompts_of(index)[0]
        for index, name in enumerate(vocabulary.names)
        if name not in settled and index != vocabulary.background
    }


def _given_background(model: Segmentor, vocabulary: Vocabulary) -> Sequence[str]:
    """The background's prompts in ``model.prompts``, if there are any."""
    name = BACKGROUND if vocabulary.background is None else vocabulary.names[vocabulary.background]
    given = model.prompts.get(name) or ()
    return [given] if isinstance(given, str) else given


def _with_usual_background(
    model: Segmentor, vocabulary: Vocabulary, trained_on: Sequence[str]
) -> Vocabulary:
    if isinstance(vocabulary, ExpandedVocabulary) and vocabulary.background is not None:
        return vocabulary
    things = _given_background(model, vocabulary) or background_words(model, trained_on, vocabulary)
    return with_background(vocabulary, things)


_LIST_SUFFIXES = ('.txt', '.csv', '.tsv', '.json', '.names', '.yaml', '.yml', '.xml')


def names_a_list(word: str) -> bool:
    """Whether a lone word stands for a benchmark or a file, rather than for one class."""
    path = Path(word)
    is_path = bool(path.suffix or path.parent.parts) and os.path.isfile(os.path.expanduser(word))
    return word in BENCHMARK_NAMES or path.suffix.lower() in _LIST_SUFFIXES or is_path


def is_class_list(classes: Classes) -> bool:
    """Whether the classes are given as a file or as a benchmark's name."""
    return isinstance(classes, os.PathLike) or (isinstance(classes, str) and names_a_list(classes))


def to_vocabulary(classes: Classes) -> Vocabulary:
    """Read names, a dict of each name's prompts, a class list's file, or a benchmark's name.

    ``'sofa|couch'`` is a class ``sofa`` with two prompts. Any other bare string is one class.
    """
    if isinstance(classes, Vocabulary):
        return classes
    _refuse_pictures([classes])
    if is_class_list(classes):
        if classes in BENCHMARK_NAMES:
            return Vocabulary.of_benchmark(str(classes))
        return read_class_list(Path(str(classes))).vocabulary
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
    words = _split_at_dots(words)
    vocabulary = Vocabulary.from_words(words)
    if files := [word for word in words if word.lower().endswith(_LIST_SUFFIXES)]:
        raise InputError(f'Give the class list {files[0]} alone, not in a list of names.')
    if repeated := [name for name, count in Counter(vocabulary.names).items() if count > 1]:
        raise InputError(f'The class {repeated[0]!r} is named twice.')
    return vocabulary


def _refuse_pictures(given: Iterable[object]) -> None:
    """Refuse a picture, an array of pixels or a picture's path in the place of a word."""
    for item in given:
        is_path = isinstance(item, str | os.PathLike) and str(item).lower().endswith(PHOTO_SUFFIXES)
        if is_path or isinstance(item, Image.Image) or getattr(item, 'ndim', 0) > 1:
            raise InputError(
                f'A class is named in words, and {item if is_path else "one of these"} is a '
                'picture. To ask by example, give it as hyro_mmseg.Example(photo, box=...).'
            )


def _split_at_dots(words: list[str]) -> list[str]:
    """Read ``dog . cat .`` and ``dog. cat.`` as Grounding DINO does. ``St. Bernard`` stays."""
    if not all(isinstance(word, str) for word in words):
        return words
    if '.' in words:  # A shell has split it at its spaces.
        words = [' '.join(words)]
    parts = (
        re.split(r'\s*\.(?:\s+|$)', word.strip())
        if re.search(r' \.( |$)|\. .*\.\s*$', word)
        else [word]
        for word in words
    )
    return [name for names in parts for name in (filter(None, names) if names[1:] else names)]
