"""What the towers make of an image and of a vocabulary, and the decoder takes."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor


class Features(NamedTuple):
    """The views of one image, encoded: the necked ``levels``, and the backbone's own ``dense``."""

    levels: Sequence[Tensor]
    dense: Tensor

    def split(self, views: int) -> list['Features']:
        """Part those of several images, each of which has that many views."""
        parts = zip(*(level.split(views) for level in (*self.levels, self.dense)), strict=True)
        return [Features(levels, dense) for *levels, dense in parts]


class Question(NamedTuple):
    """A vocabulary, encoded. Each field has a row for each prompt.

    Attributes:
        names: Of the prompt's class.
        text, own_text: Its embedding after the text neck, and before.
        familiarity: From 0 to 1, how near it is to a word that the model was trained on.
    """

    names: Sequence[str]
    text: Tensor
    own_text: Tensor
    familiarity: Tensor

    def subset(self, prompts: list[int]) -> 'Question':
        names = [self.names[prompt] for prompt in prompts]
        return Question(names, *(rows[prompts] for rows in self[1:]))
