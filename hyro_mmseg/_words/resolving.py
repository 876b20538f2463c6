"""Deciding by which prompts each class is asked for. Every route does that here."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from hyro_mmseg._words.background import background_words, with_background
from hyro_mmseg._words.classes import Classes, is_class_list, to_vocabulary
from hyro_mmseg._words.expansion import ExpandedVocabulary, can_expand, expand
from hyro_mmseg._words.phrases import as_words
from hyro_mmseg.datasets import BENCHMARKS
from hyro_mmseg.vocabulary import BACKGROUND, Vocabulary


def resolve(
    model: Any, classes: Classes, background: bool = False, trained_on: Sequence[str] = ()
) -> Vocabulary:
    """Read a user's classes in any form, and ask for each bare word by what it means.

    Args:
        background: Add a class for the pixels that fit none of the others.
        trained_on: The prompts that the model was trained on, which may make up that class.
    """
    vocabulary = resolve_literally(model, classes)
    bare = _bare_classes(model, classes, vocabulary, trained_on)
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
    model: Any, classes: Classes, background: bool = False, trained_on: Sequence[str] = ()
) -> Vocabulary:
    """Do as :func:`resolve` does, but ask for each word as it is written.

    Prompts that are given with a name come first, then the model's own, then the name itself.
    """
    vocabulary = to_vocabulary(classes, getattr(model.backbone, 'multilingual', False))
    typed = () if is_class_list(classes) else _with_own_prompts(vocabulary, model.prompts)
    vocabulary = with_model_prompts(model, vocabulary, keep=typed)
    return _with_usual_background(model, vocabulary, trained_on) if background else vocabulary


def with_model_prompts(
    model: Any, vocabulary: Vocabulary, keep: Collection[str] = ()
) -> Vocabulary:
    """Apply ``model.prompts`` to all classes but ``keep``, then the prompts of ``hyro tune``."""
    prompts = {name: own for name, own in model.prompts.items() if name not in keep}
    return model.as_tuned(vocabulary.with_prompts(prompts))


def _with_own_prompts(vocabulary: Vocabulary, names: Collection[str]) -> list[str]:
    """Pick those of the names that the vocabulary asks for by more than the bare name."""
    return [
        name
        for index, name in enumerate(vocabulary.names)
        if name in names and vocabulary.prompts_of(index) != [*Vocabulary.from_names(name).prompts]
    ]


def _bare_classes(
    model: Any, classes: Classes, vocabulary: Vocabulary, trained_on: Sequence[str]
) -> dict[int, str]:
    """The word of each class that nobody has given prompts: no user, benchmark or tuning."""
    is_benchmark = isinstance(classes, str) and classes in BENCHMARKS
    if is_benchmark or isinstance(classes, Vocabulary | Mapping):
        return {}
    settled = {*model.prompts, *(name for tuned in model.tuned for name in tuned.names)}
    settled.update(_with_own_prompts(vocabulary, set(vocabulary.names)))
    settled.update(word for word in trained_on if as_words(word) != word)
    return {
        index: vocabulary.prompts_of(index)[0]
        for index, name in enumerate(vocabulary.names)
        if name not in settled and index != vocabulary.background
    }


def _given_background(model: Any, vocabulary: Vocabulary) -> Sequence[str]:
    """The background's prompts in ``model.prompts``, if there are any."""
    name = BACKGROUND if vocabulary.background is None else vocabulary.names[vocabulary.background]
    given = model.prompts.get(name) or ()
    return [given] if isinstance(given, str) else given


def _with_usual_background(
    model: Any, vocabulary: Vocabulary, trained_on: Sequence[str]
) -> Vocabulary:
    if isinstance(vocabulary, ExpandedVocabulary) and vocabulary.background is not None:
        return vocabulary
    things = _given_background(model, vocabulary) or background_words(model, trained_on, vocabulary)
    return with_background(vocabulary, things)
