"""What a model is asked: classes, with the text embeddings of their prompts."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from hyro_mmseg.errors import InputError
from hyro_mmseg.models.backbones.base import FrozenBackbone
from hyro_mmseg.models.decode_heads.base import Features
from hyro_mmseg.vocabulary import Vocabulary

Templates = str | Sequence[str] | None
EMBEDDINGS = Path(__file__).parents[1] / 'assets' / 'words' / 'siglip2-embeddings.safetensors'
WHOLE, PART, LOOSE_PART = 1, 2, 3
Examples = Callable[[Tensor, Features, Tensor | None, Sequence[int]], tuple[Tensor, list[int]]]


@dataclass(frozen=True, eq=False)
class Query:
    """It is built once, and serves every photo of a run. The tensors have a row for each word.

    Attributes:
        classes: The index of each prompt's class in ``vocabulary``.
        text, frozen_text: Its embedding after the text neck, and before.
        familiarity: From 0 to 1, how near it is to a word that the model was trained on.
        places: From 0 to 1 for each of those words, whether the prompt can lie where the model
            sees that word. Only words that were read through the tree of concepts have places.
        roles: For each thing that is split into parts, whether the prompt names the ``WHOLE``, a
            ``PART``, a ``LOOSE_PART`` that is also seen without it, as a coat is, or (0) none.
        examples: Takes a photo and its features, with the words' logits and classes, and gives
            those two again with the classes that have examples. Words are then optional.
    """

    vocabulary: Vocabulary
    classes: Sequence[int]
    text: Tensor
    frozen_text: Tensor
    familiarity: Tensor
    places: Tensor | None = None
    roles: Tensor | None = None
    examples: Examples | None = None

    @property
    def names(self) -> list[str]:
        """The name of each prompt's class."""
        return [self.vocabulary.names[index] for index in self.classes]

    def subset(self, prompts: Sequence[int]) -> 'Query':
        """Keep only the prompts with those indices."""
        rows: dict = {k: x[list(prompts)] for k, x in vars(self).items() if isinstance(x, Tensor)}
        return replace(self, classes=[self.classes[prompt] for prompt in prompts], **rows)


def read_templates(template: str | Sequence[str]) -> tuple[str, ...]:
    """List the sentences that a ``template`` setting stands for."""
    templates = (template,) if isinstance(template, str) else tuple(template)
    if templates == ('imagenet',):
        from open_clip import OPENAI_IMAGENET_TEMPLATES

        return tuple(fill('{}') for fill in OPENAI_IMAGENET_TEMPLATES)
    for one in templates or ['']:
        if '{}' not in one:
            raise InputError(f'The template {one!r} has no {{}} for the class name.')
    return templates


def encode_words(
    backbone: FrozenBackbone, words: Sequence[str], templates: Sequence[str]
) -> Tensor:
    """Run the text encoder on each word in each template, and average over the templates."""
    sentences = tuple(template.replace('{}', word) for template in templates for word in words)
    return backbone.encode_text(sentences).unflatten(0, (len(templates), -1)).mean(0)


def embed_words(backbone: FrozenBackbone, words: Sequence[str], templates: Sequence[str]) -> Tensor:
    """Do as :func:`encode_words` does, but look up the words whose embeddings we ship."""
    if not is_shipped_for(backbone, templates):
        return encode_words(backbone, words, templates)
    known = dict(_read_shipped(EMBEDDINGS)[1])
    words = [word.lower() for word in words]  # as SigLIP's tokenizer does
    if new := [word for word in words if word not in known]:
        known.update(zip(new, encode_words(backbone, new, templates).cpu(), strict=True))
    return torch.stack([known[word] for word in words]).to(next(backbone.parameters()).device)


def is_shipped_for(backbone: FrozenBackbone, templates: Sequence[str]) -> bool:
    """Whether the shipped embeddings were made by this text encoder, in these templates."""
    made_by, _ = _read_shipped(EMBEDDINGS)
    return [*templates] == made_by['templates'] and backbone.text_digest() == made_by['encoder']


def shipped_embeddings(backbone: FrozenBackbone, templates: Sequence[str]) -> Tensor | None:
    """The embeddings ``(words, D)`` of all the shipped words, if they fit this text encoder."""
    if not is_shipped_for(backbone, templates):
        return None
    return torch.stack(list(_read_shipped(EMBEDDINGS)[1].values()))


@cache
def _read_shipped(path: Path) -> tuple[dict, Mapping[str, Tensor]]:
    """Give what made the embeddings, and each word's embedding."""
    with safe_open(path, 'pt') as file:
        made_by = {key: json.loads(value) for key, value in file.metadata().items()}
        return made_by, dict(zip(made_by['words'], file.get_tensor('embeddings'), strict=True))
