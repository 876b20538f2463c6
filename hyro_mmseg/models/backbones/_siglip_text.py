"""SigLIP's text encoder with its tokenizer, and with a cache of its embeddings on disk."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hyro_mmseg.errors import InputError
from hyro_mmseg.models.backbones.base import adapted_once, checked_prompts
from hyro_mmseg.models.backbones.text_cache import TextCache

_PROMPTS_AT_ONCE = 16  # Each is 64 tokens long.


class SigLIPText:
    """Embed sentences. ``name`` is the model's, for messages."""

    def __init__(self, name: str, encoder: Any, tokenizer: Any) -> None:
        self.encoder, self.cache = encoder, TextCache(encoder)
        self._name, self._tokenizer = name, tokenizer
        self._length = encoder.config.max_position_embeddings

    def __call__(self, prompts: Sequence[str]) -> Tensor:
        rows = checked_prompts(prompts, self._tokenize, self._length)
        with adapted_once(self.encoder):
            return self.cache.get(rows, self._encode_tokens, _PROMPTS_AT_ONCE)

    def _tokenize(self, prompt: str) -> list[int]:
        tokens = self._tokenizer.encode(prompt.lower())  # as the encoder was trained
        if self._tokenizer.unk_token_id in tokens:
            raise InputError(
                f'The text encoder of {self._name} cannot read {prompt!r}. '
                "Give that class an English prompt, as in 'NAME|cat', or use SigLIP 2."
            )
        return tokens

    def _encode_tokens(self, rows: Sequence[list[int]]) -> Tensor:
        # The embedding is read at the last position, so the padding is attended to and must stay.
        padding = [self._tokenizer.pad_token_id] * self._length
        tokens = torch.tensor([(row + padding)[: self._length] for row in rows])
        return self.encoder(tokens.to(self.encoder.head.weight.device)).pooler_output
