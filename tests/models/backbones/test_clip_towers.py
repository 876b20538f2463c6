"""open_clip's ConvNeXt, EVA02 and PE-Core models, seeded and small, against its own outputs."""

import open_clip
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from hyro_mmseg import CLIPBackbone
from hyro_mmseg.apis.analysis.attention import attention_maps
from hyro_mmseg.models.backbones.clip_towers import find_tower
from hyro_mmseg.models.backbones.last_blocks import Block
from tests.helpers import perturb, sample_of, tiny_model

pytestmark = pytest.mark.skipif(
    not hasattr(open_clip.CLIPVisionCfg, 'timm_model_kwargs'), reason='open_clip cannot shrink them'
)

VIT = dict(img_size=64, embed_dim=32, depth=3, num_heads=2)
CONVNEXT = dict(depths=(1, 1, 1, 1), dims=(8, 16, 32, 32))
SIZES = {
    'convnext_base_w': CONVNEXT,
    'convnext_large_d': CONVNEXT,
    'EVA02-B-16': VIT,
    'PE-Core-B-16': VIT,
    'PE-Core-bigG-14-448': dict(VIT, patch_size=16),
}
PROMPTS = ['a cat', 'a photo of a dog']


def settings(name):
    parts = dict(vision_cfg=dict(timm_model_kwargs=SIZES[name]), embed_dim=24)
    parts['text_cfg'] = dict(width=16, heads=2, layers=1)
    return dict(model_name=name, pretrained=None, architecture=parts, taps=(1, 0), image_size=64)


def build(name, **changes):
    backbone = CLIPBackbone(**{**settings(name), **changes})
    perturb(backbone.clip.requires_grad_(), std=0.1).requires_grad_(False)  # Biases start at 0.
    return backbone


def pooling_as(backbone):
    """A last block that first mixes the values as the model's own pooling does."""
    trunk = backbone.clip.visual.trunk

    def last_block(*fields):
        block = Block(*fields, pixels=None)
        q, k, v = map(block.heads, 'qkv')
        if pool := trunk.attn_pool:
            q = pool.q(pool.latent).unflatten(-1, (pool.num_heads, -1)).transpose(1, 2)
        else:
            from timm.layers import apply_rot_embed_cat

            k = torch.cat(
                [k[:, :, :1], apply_rot_embed_cat(k[:, :, 1:], trunk.rope.get_embed())], 2
            )
        pooled = F.scaled_dot_product_attention(q[:, :, :1], k, v)
        return block.finish(pooled.expand_as(v), block.tokens[:, :1])

    return last_block


@pytest.mark.parametrize('name', SIZES)
def test_with_its_own_pooling_our_path_gives_open_clips_embeddings(name):
    backbone, images = build(name), torch.randn(1, 3, 64, 64)
    (tokens,) = backbone.tower.run(images, ())
    if 'convnext' in name:
        dense = backbone.tower.embed(tokens.mean(1, keepdim=True), None)
    else:
        dense = backbone.tower.embed(tokens, pooling_as(backbone))
    assert_close(dense[:, 0], backbone.clip.encode_image(images), atol=1e-5, rtol=1e-4)
    rows = open_clip.tokenize(PROMPTS, backbone.clip.context_length)
    assert_close(backbone.encode_text(PROMPTS), backbone.clip.encode_text(rows))


@pytest.mark.parametrize('name', ['EVA02-B-16', 'PE-Core-B-16'])
def test_another_size_and_the_attention_are_timms(name):
    backbone, images, seen = build(name, image_size=96), torch.randn(1, 3, 96, 96), []
    tap, maps = backbone(images)[0], attention_maps(backbone, images)
    trunk = backbone.clip.visual.trunk
    trunk.set_input_size((96, 96))
    trunk.blocks[1].attn.fused_attn = False
    for part in (trunk.blocks[1].attn.attn_drop, trunk.blocks[1]):
        part.register_forward_hook(lambda _, __, output: seen.append(output[0]))
    trunk(images)
    assert_close(maps[1].flatten(), seen[0][:, 0, 1:].mean(0))
    assert_close(tap[0].flatten(1).T, seen[1][1:], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize('name', ['convnext_base_w', 'EVA02-B-16', 'PE-Core-B-16'])
def test_the_main_config_trains_on_it(name):
    adapter, widths = dict(type='HyRoAdapter', block_size=8), [32, 32, 24]
    backbone = dict(settings(name), _delete_=True, type='CLIPBackbone', text_adapter=adapter)
    backbone['new_last_block'] = 'scclip'
    if 'convnext' in name:
        widths = [16, 8, 24]
        backbone.update(image_size=128)
    else:
        backbone.update(image_adapter=adapter)
    parts = dict(in_channels=widths)
    model = tiny_model(backbone=backbone, neck=parts, decode_head=parts)
    sample = sample_of(model.vocabulary.subset([0, 1]), torch.randint(2, (32, 32)))
    model.loss(torch.randn(1, 3, 32, 32), [sample])['decode.loss'].backward()
    learning = {key for key, p in model.named_parameters() if p.grad is not None and p.grad.any()}
    assert any('.transformer.' in key for key in learning)
    assert any('.visual.' in key for key in learning) == ('convnext' not in name)


def test_every_model_of_those_families_is_taken():
    names = [n for n in open_clip.list_models() if n.startswith(('convnext', 'EVA02', 'PE-Core'))]
    refused = [n for n in names if not find_tower(open_clip.get_model_config(n)['vision_cfg'])]
    assert len(names) > 20 and refused == ['EVA02-E-14', 'EVA02-E-14-plus']
