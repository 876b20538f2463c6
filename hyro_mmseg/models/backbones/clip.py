"""open_clip's models as a dense backbone."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from hyro_mmseg.errors import InputError
from hyro_mmseg.models.backbones.adapters import Attention, attention_in
from hyro_mmseg.models.backbones.base import (
    PROMPTS_AT_ONCE,
    FrozenBackbone,
    adapted_once,
    checked_grid,
    checked_prompts,
    checked_taps,
    resize_square,
    to_map,
)
from hyro_mmseg.models.backbones.clip_files import HUB, find_weights, read_hub_config, read_weights
from hyro_mmseg.models.backbones.clip_towers import ConvNeXt, find_tower
from hyro_mmseg.models.backbones.last_blocks import Block, build_last_block
from hyro_mmseg.utils.weights import describe_mismatch

_OF_THE_TEXT = {'context_length', 'vocab_size', 'width', 'heads', 'layers'}
_USUAL_GRID = 24
_MARK = 'has_new_last_block'


@MODELS.register_module()
class CLIPBackbone(FrozenBackbone):
    """open_clip's image and text encoders, frozen, giving an embedding for every patch.

    Args:
        model_name: One of open_clip's ViT, ConvNeXt, EVA02 or PE-Core models, or ``hf-hub:REPO``.
            OpenAI's weights need the ``-quickgelu`` ones.
        pretrained: An open_clip tag, a local file, or ``None`` for random weights from ``seed``.
            With ``hf-hub:``, the default stands for that repository's weights.
        taps: Blocks, or a ConvNeXt's stages, counted from 0. Their raw output is returned before
            the dense embeddings.
        image_size: Images are resized to this square. By default, the one with 24 x 24 patches.
        image_adapter, text_adapter: Config of an adapter for every attention layer of that encoder.
        activation: Needed only for a local file whose ``model_name`` does not say ``quickgelu``.
        architecture: Entries that replace those of open_clip's config, to make a smaller CLIP.
        seed: Of the random weights.
        image_mean, image_std: The normalisation of RGB from 0 to 1. By default that of the tag, and
            OpenAI's for a local file.
        last_block: How the last image block gives each patch an embedding of its own: a config or a
            name that ``build_last_block`` takes. By default CAT-Seg's way. A ConvNeXt has none.
        unit_text: Scale each text embedding to length 1, so that all templates count equally.
        new_last_block: The last block of a new training, unless ``last_block`` is given, or a list
            of all that a config has had, which ends with that one. Saved weights say which of them
            they have, and get CAT-Seg's if they do not say, so that they keep their results.
    """

    mean = (122.7709383, 116.7460125, 104.09373615)
    std = (68.5005327, 66.6321579, 70.3231630)
    without_weights: Mapping[str, object] = MappingProxyType({'pretrained': None})
    optional_keys = (_MARK,)

    def __init__(
        self,
        model_name: str = 'ViT-B-16-quickgelu',
        pretrained: str | Path | None = 'openai',
        taps: Sequence[int] = (3, 7),
        image_size: int | None = None,
        image_adapter: Mapping | None = None,
        text_adapter: Mapping | None = None,
        activation: Literal['gelu', 'quick_gelu'] | None = None,
        architecture: Mapping | None = None,
        seed: int = 0,
        image_mean: Sequence[float] | None = None,
        image_std: Sequence[float] | None = None,
        last_block: str | Mapping | None = None,
        unit_text: bool = False,
        new_last_block: str | Mapping | list | None = None,
    ) -> None:
        import open_clip

        super().__init__()
        self.unit_text = unit_text
        config, preprocessing = _read_config(model_name, str(pretrained))
        if (tower := find_tower(config['vision_cfg'])) is None:
            raise _unsupported(model_name)
        if tower is ConvNeXt and last_block:
            raise InputError(f'{model_name} has no attention, so it takes no last_block.')
        for key, value in (architecture or {}).items():
            config[key] = {**config[key], **value} if isinstance(value, Mapping) else value
        if activation or not model_name.startswith(HUB):
            config['quick_gelu'] = _uses_quick_gelu(model_name, pretrained, activation)
        path = None if pretrained is None else find_weights(model_name, str(pretrained))
        kind = open_clip.CustomTextCLIP if config.pop('custom_text', False) else open_clip.CLIP
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.clip = kind(**config).requires_grad_(False)
        if path is not None:
            weights = read_weights(path)
            if mismatch := describe_mismatch(self.clip.state_dict(), weights):
                raise InputError(f"{path} does not hold open_clip's {model_name}: {mismatch}.")
            self.clip.load_state_dict(weights)
            self.weight_sources = {'pretrained': str(pretrained)}

        for name, given in (('mean', image_mean), ('std', image_std)):
            values = given or preprocessing.get(name)
            # The class has OpenAI's values as the authors rounded them, which parity needs.
            if values and not np.allclose(np.multiply(values, 255), getattr(self, name)):
                setattr(self, name, tuple(255 * value for value in values))
                self.without_weights = {**self.without_weights, f'image_{name}': list(values)}

        origin = path or f'RANDOM weights (pretrained=None, seed {seed})'
        activation_name = 'QuickGELU' if config.get('quick_gelu') else 'GELU'
        self.source = f'{model_name}, {activation_name}, from {origin}'
        self.tower = tower(self.clip.visual)
        self.resize_to(image_size or _USUAL_GRID * self.tower.stride)
        self.taps = checked_taps(taps, self.tower.depth)

        later = new_last_block if isinstance(new_last_block, list) else [new_last_block]
        configs = [last_block] if last_block else ['catseg', *filter(None, later)]
        self._blocks, self._in_use = [*map(build_last_block, configs)], len(configs) - 1
        self._last_block = self._blocks[-1]  # Only this one may have weights.
        if new_last_block:
            self.register_buffer(_MARK, torch.tensor(float(self._in_use)))
        self.add_adapters(image_adapter, text_adapter)

    @property
    def last_block(self) -> nn.Module:
        """The one in use, which may depend on the weights that were loaded."""
        return self._blocks[self._in_use]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if hasattr(self, _MARK):
            mark = state_dict.setdefault(prefix + _MARK, torch.tensor(0.0))
            self._in_use = min(int(mark), len(self._blocks) - 1)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def resize_to(self, image_size: int) -> None:
        """From now on, resize images to a square of that side."""
        self.grid_size, self.image_size = checked_grid(image_size, self.tower.stride), image_size
        self.tower.use_grid(self.grid_size)

    def image_towers(self) -> list[nn.Module]:
        return [self.clip.visual, self._last_block]

    def image_attention(self) -> list[Attention]:
        return attention_in(self.clip.visual)

    def text_attention(self) -> list[Attention]:
        return attention_in(self._text.transformer)

    @property
    def has_class_token(self) -> bool:  # type: ignore[override]
        return bool(self.tower.prefix)

    @property
    def _text(self) -> Any:
        return getattr(self.clip, 'text', self.clip)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        # On a CPU, one image's activations reuse freed memory, where a batch's need new pages.
        batches = images.split(1 if images.device.type == 'cpu' else len(images))
        with adapted_once(self.clip.visual):
            levels = map(torch.cat, zip(*map(self._encode_images, batches), strict=True))
            return tuple(to_map(level, math.isqrt(level.shape[1])) for level in levels)

    def _encode_images(self, images: Tensor) -> list[Tensor]:
        images = resize_square(images, self.image_size)

        def pixels() -> Tensor:
            mean, std = (images.new_tensor(one).view(3, 1, 1) for one in (self.mean, self.std))
            return (images * std + mean) / 255

        earlier = getattr(self.last_block, 'taps', lambda _: ())(self.tower.depth)
        *levels, tokens = self.tower.run(images, (*self.taps, *earlier))
        block: Callable = partial(Block, pixels=pixels, earlier=levels[len(self.taps) :])
        dense = self.tower.embed(tokens, lambda *fields: self.last_block(block(*fields)))
        return [*levels[: len(self.taps)], dense]

    def encode_text(self, prompts: Sequence[str]) -> Tensor:
        rows = checked_prompts(prompts, _tokenize, self.clip.context_length)
        starts = range(0, len(rows), PROMPTS_AT_ONCE)
        with adapted_once(self._text.transformer):
            text = torch.cat([self._encode(rows[i : i + PROMPTS_AT_ONCE]) for i in starts])
        return F.normalize(text, dim=1) if self.unit_text else text

    def _encode(self, rows: list[list[int]]) -> Tensor:
        clip = self._text
        tokens = pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
        # Attention is causal, so the padding after the longest prompt could change nothing.
        length = tokens.shape[1]
        x = clip.token_embedding(tokens.to(clip.attn_mask.device))
        x = x + clip.positional_embedding[:length]
        x = clip.transformer(x, attn_mask=clip.attn_mask[:length, :length].contiguous())
        ends = x[list(range(len(rows))), [len(row) - 1 for row in rows]]
        return clip.ln_final(ends) @ clip.text_projection


def _read_config(model_name: str, pretrained: str) -> tuple[dict, Mapping]:
    """Give the arguments of the model, and how those weights want their images."""
    import open_clip

    if model_name.startswith(HUB):
        config, preprocessing = read_hub_config(model_name)
    elif model_name in open_clip.list_models():
        config = open_clip.get_model_config(model_name)
        preprocessing = open_clip.get_pretrained_cfg(model_name, pretrained)
    else:
        raise _unsupported(model_name)
    # Any further setting describes a model that encode_text() would run wrongly.
    parts = config.keys() - {'quick_gelu', 'custom_text'}
    if parts != {'embed_dim', 'vision_cfg', 'text_cfg'} or config['text_cfg'].keys() - _OF_THE_TEXT:
        raise _unsupported(model_name)
    return config, preprocessing


def _unsupported(model_name: str) -> InputError:
    return InputError(
        f"{model_name!r} is not one of open_clip's plain ViT, ConvNeXt, EVA02 (B or L) or PE-Core "
        'models, such as ViT-B-16-quickgelu, convnext_base_w, EVA02-B-16 or PE-Core-B-16.'
    )


def _uses_quick_gelu(
    model_name: str, pretrained: str | Path | None, activation: str | None
) -> bool:
    """A weight file does not record its activation, and the wrong one gives no error."""
    import open_clip

    if activation not in (None, 'gelu', 'quick_gelu'):
        raise InputError(f"activation must be 'gelu' or 'quick_gelu', not {activation!r}.")
    quick = activation == 'quick_gelu' if activation else model_name.endswith('-quickgelu')
    if pretrained is None:
        return quick
    tag = open_clip.get_pretrained_cfg(model_name, str(pretrained))
    if tag and tag.get('quick_gelu', False) != quick:
        right = 'gelu' if quick else 'quick_gelu'
        raise InputError(f"The {pretrained!r} weights of {model_name} need activation='{right}'.")
    if not (tag or activation or quick) and model_name.startswith('ViT'):
        raise InputError(
            f"Say which activation {pretrained} was trained with: activation='quick_gelu' for "
            "OpenAI's weights, or activation='gelu'."
        )
    return quick


@cache
def _tokenizer() -> Any:
    from open_clip.tokenizer import SimpleTokenizer

    return SimpleTokenizer()


def _tokenize(prompt: str) -> list[int]:
    tokenizer = _tokenizer()
    return [tokenizer.sot_token_id, *tokenizer.encode(prompt), tokenizer.eot_token_id]
