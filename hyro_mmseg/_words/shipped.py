"""Text embeddings that come with the package, so that no user waits for them."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from hyro_mmseg._words.concepts import TABLES

EMBEDDINGS = TABLES / 'siglip2-embeddings.safetensors'


def is_shipped_for(backbone: Any, templates: Sequence[str]) -> bool:
    """Whether the shipped embeddings were made by this text encoder, in these templates."""
    made_by, _ = _read(EMBEDDINGS)
    return [*templates] == made_by['templates'] and backbone.text_digest() == made_by['encoder']


def embed_words(backbone: Any, words: Sequence[str], templates: Sequence[str]) -> Tensor:
    """Embed each word as the mean over the templates. Only those that we lack are encoded."""
    if not is_shipped_for(backbone, templates):
        return encode_words(backbone, words, templates)
    known, words = dict(_read(EMBEDDINGS)[1]), [word.lower() for word in words]  # as SigLIP does
    if new := [word for word in words if word not in known]:
        known.update(zip(new, encode_words(backbone, new, templates).cpu(), strict=True))
    return torch.stack([known[word] for word in words]).to(next(backbone.parameters()).device)


def encode_words(backbone: Any, words: Sequence[str], templates: Sequence[str]) -> Tensor:
    """Run the text encoder on each word in each template, and average over the templates."""
    sentences = tuple(template.replace('{}', word) for template in templates for word in words)
    return backbone.encode_text(sentences).unflatten(0, (len(templates), -1)).mean(0)


@cache
def _read(path: Path) -> tuple[dict, Mapping[str, Tensor]]:
    """What made the embeddings, and each word's."""
    with safe_open(path, 'pt') as file:
        made_by = {key: json.loads(value) for key, value in file.metadata().items()}
        return made_by, dict(zip(made_by['words'], file.get_tensor('embeddings'), strict=True))
