"""Choosing the words by which a model is asked for "none of these"."""

from collections.abc import Sequence

from hyro_mmseg.apis.classes import scene_words
from hyro_mmseg.models import OpenVocabSegmentor
from hyro_mmseg.vocabulary import BACKGROUND, Vocabulary

_FAMILIAR = 0.5
_TOO_CLOSE = 0.6  # A centred cosine. Above it, a word would take the pixels of a class.


def background_words(
    model: OpenVocabSegmentor, trained_on: Sequence[str], vocabulary: Vocabulary
) -> list[str]:
    """The prompts of a background class beside the classes of ``vocabulary``.

    A model that learned a background class is asked as it was taught. One that can tell which words
    are close is asked for all its trained words that are far from the classes, if those are
    all familiar to it.
    """
    own = model.vocabulary
    if own.background is not None and set(own.prompts_of(own.background)) <= set(trained_on):
        return own.prompts_of(own.background)
    if taught := [prompt for prompt in trained_on if prompt.casefold() == BACKGROUND]:
        return taught
    pairs = zip(vocabulary.prompts, vocabulary.votes, strict=True)
    asked = [prompt for prompt, vote in pairs if vote != vocabulary.background]
    if (blend := model.zero_shot) is None or not asked:
        return scene_words()
    text = model.embed_prompts(asked)
    if blend.familiarity(asked, text).min() < _FAMILIAR:
        return scene_words()  # A wheel would be lost to a background that holds the whole bicycle.
    cosines = blend.centred(blend.words) @ blend.centred(text).T
    nearest = cosines.amax(1).tolist()
    return [
        word for word, cosine in zip(blend.prompts, nearest, strict=True) if cosine < _TOO_CLOSE
    ]
