"""What a model is asked, as one value."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from hyro_mmseg.vocabulary import Vocabulary

Templates = str | Sequence[str] | None


class PromptEmbeddings(NamedTuple):
    """What the decoder needs to know of the prompts. Each field has a row for each prompt.

    Attributes:
        names: The name of the prompt's class.
        text, own_text: Its embedding after the text neck, and before.
        familiarity: From 0 to 1, how near it is to a word that the model was trained on.
    """

    names: Sequence[str]
    text: Tensor
    own_text: Tensor
    familiarity: Tensor

    def subset(self, prompts: list[int]) -> 'PromptEmbeddings':
        names = [self.names[prompt] for prompt in prompts]
        return PromptEmbeddings(names, *(rows[prompts] for rows in self[1:]))


@dataclass(frozen=True, eq=False)
class Query:
    """Resolved classes and their embeddings. It is built once, and serves every photo of a run."""

    vocabulary: Vocabulary
    embeddings: PromptEmbeddings


def embed(model: Any, vocabulary: Vocabulary, templates: Templates = None) -> Query:
    """Embed the prompts of resolved classes, in those templates or else in the model's own."""
    return Query(vocabulary, model.embed_classes(vocabulary, templates))
