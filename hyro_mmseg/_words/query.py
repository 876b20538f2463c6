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
        hosts: Where it may lie, if the prompts came from the tree of concepts. See ``find_hosts``.
        wholes: For such prompts, whether it names a whole or a part of one. See ``find_wholes``.
    """

    names: Sequence[str]
    text: Tensor
    own_text: Tensor
    familiarity: Tensor
    hosts: Tensor | None = None
    wholes: Tensor | None = None

    def subset(self, prompts: list[int]) -> 'PromptEmbeddings':
        names = [self.names[prompt] for prompt in prompts]
        of_tree = (None if rows is None else rows[prompts] for rows in (self.hosts, self.wholes))
        rows = self.text[prompts], self.own_text[prompts], self.familiarity[prompts]
        return PromptEmbeddings(names, *rows, *of_tree)


@dataclass(frozen=True, eq=False)
class Query:
    """Resolved classes and their embeddings. It is built once, and serves every photo of a run."""

    vocabulary: Vocabulary
    embeddings: PromptEmbeddings
    templates: Templates = None


def embed(model: Any, vocabulary: Vocabulary, templates: Templates = None) -> Query:
    """Embed the prompts of resolved classes, in those templates or else in the model's own."""
    return Query(vocabulary, model.embed_classes(vocabulary, templates), templates)
