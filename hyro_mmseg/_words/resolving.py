"""Deciding by which prompts each class is asked for. Every route does that here."""

from collections.abc import Collection, Sequence
from typing import Any

from hyro_mmseg._words.background import background_words, with_background
from hyro_mmseg._words.classes import Classes, is_class_list, to_vocabulary
from hyro_mmseg.vocabulary import BACKGROUND, Vocabulary


def resolve(
    model: Any, classes: Classes, background: bool = False, trained_on: Sequence[str] = ()
) -> Vocabulary:
    """Read a user's classes in any form, and give each its prompts.

    Prompts that are given with a name come first, then the model's own, then the name itself.

    Args:
        background: Add a class for the pixels that fit none of the others.
        trained_on: The prompts that the model was trained on, which may make up that class.
    """
    vocabulary = to_vocabulary(classes, getattr(model.backbone, 'multilingual', False))
    typed = () if is_class_list(classes) else _with_own_prompts(vocabulary, model.prompts)
    vocabulary = with_model_prompts(model, vocabulary, keep=typed)
    if not background:
        return vocabulary
    name = BACKGROUND if vocabulary.background is None else vocabulary.names[vocabulary.background]
    given = model.prompts.get(name) or background_words(model, trained_on, vocabulary)
    return with_background(vocabulary, [given] if isinstance(given, str) else given)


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
