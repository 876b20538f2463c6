"""From the keys of a released checkpoint to those of ``OpenVocabSegmentor``."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from hyro_mmseg.errors import InputError

_CLIP = 'sem_seg_head.predictor.clip_model.'
_DECODER = 'sem_seg_head.predictor.transformer.'
_FUSED = 'attn.parametrizations.in_proj_weight'

# Applied in order, each to the result of those before.
_CLIP_RENAMES = (
    (r'attn\.in_proj_weight$', rf'{_FUSED}.original'),
    (r'attn\.([qv])_proj_weight$', rf'{_FUSED}.0.\1'),
    (r'hyperbolic_attn\.adapter_attn_([qkv])\.weights$', rf'{_FUSED}.0.\1.scale.0'),
    (r'hyperbolic_attn\.adapter_attn_([qkv])\.rotation_weights$', rf'{_FUSED}.0.\1.theta.0'),
)
_DECODER_RENAMES = (
    (r'^conv1\.', 'embed.'),
    (r'^head\.', 'to_logits.'),
    (r'^guidance_projection\.0\.', 'image_guidance.'),
    (r'^text_guidance_projection\.0\.', 'text_guidance.'),
    (r'\.swin_block\.', '.spatial.'),
    (r'\.block_(\d)\.', lambda match: f'.blocks.{int(match[1]) - 1}.'),
    (r'\.attn\.proj\.', '.proj.'),
    (r'\.(attn|attention)\.([qkv])\.', r'.qkv.\2.'),
    (r'\.attention\.', '.classes.'),
    (r'\.(mlp\.fc1|MLP\.0)\.', '.mlp.0.'),
    (r'\.(mlp\.fc2|MLP\.2)\.', '.mlp.2.'),
    (r'\.padding_tokens$', '.padding_token'),
    (r'^decoder_guidance_projection\.(\d)\.0\.', r'stages.\1.tap_conv.'),
    (r'^upsample(\d)\.', lambda match: f'stages.{int(match[1]) - 1}.tap_up.'),
    (r'^decoder(\d)\.', lambda match: f'stages.{int(match[1]) - 1}.'),
    (r'\.conv\.double_conv\.0\.', '.conv1.'),
    (r'\.conv\.double_conv\.1\.', '.norm1.'),
    (r'\.conv\.double_conv\.3\.', '.conv2.'),
    (r'\.conv\.double_conv\.4\.', '.norm2.'),
)


def rename(key: str) -> str:
    """Our name for a released tensor. A key of neither CLIP nor the decoder stays as it is."""
    if key.startswith(_CLIP):
        return 'backbone.clip.' + _substitute(_CLIP_RENAMES, key.removeprefix(_CLIP))
    if key.startswith((_DECODER, 'upsample')):
        return 'decode_head.' + _substitute(_DECODER_RENAMES, key.removeprefix(_DECODER))
    return key


def convert_released(released: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The state dict, for the adapter or the CAT-Seg config, of a released file's ``'model'``.

    Only the Swin masks are dropped, which we compute. What cannot be placed is kept, so that
    comparing the result with a model shows it.
    """
    tensors = dict(released)
    # CAT-Seg keeps q, k and v apart. Ours are fused, with trainable copies of q and v beside them.
    for key in [key for key in tensors if key.endswith('.k_proj_weight')]:
        attn = key.removesuffix('k_proj_weight')
        parts = [tensors.get(f'{attn}{name}_proj_weight', torch.empty(0)) for name in 'qkv']
        if len({part.shape for part in parts}) == 1:
            tensors[f'{attn}in_proj_weight'] = torch.cat(parts)
            del tensors[key]
        elif all(part.numel() for part in parts):
            shapes = ', '.join(str(tuple(part.shape)) for part in parts)
            raise InputError(f'wrong shape: {attn}{{q,k,v}}_proj_weight are {shapes}')
    return {
        rename(key): tensor.flatten() if '.padding_' in key else tensor
        for key, tensor in tensors.items()
        if not key.endswith('.block_2.attn_mask')
    }


def _substitute(renames: tuple, key: str) -> str:
    for pattern, replacement in renames:
        key = re.sub(pattern, replacement, key)
    return key
