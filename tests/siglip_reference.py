"""``SigLIPBackbone`` against ``transformers``' own outputs, for tiny and for real weights."""

import torch
from torch.testing import assert_close

from hyro_mmseg import SigLIPBackbone


@torch.no_grad()
def assert_equals_transformers(name):
    from transformers import AutoModel, AutoTokenizer

    theirs, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    last = theirs.config.vision_config.num_hidden_layers - 1
    ours = SigLIPBackbone(name, taps=(last,))
    close = dict(atol=1e-4, rtol=1e-4)

    prompts = ['A Cat', '고양이', 'un sofá rojo']
    tokens = tokenizer([p.lower() for p in prompts], padding='max_length', max_length=64)
    expected = theirs.text_model(torch.tensor(tokens['input_ids'])).pooler_output
    for _ in ('computed', 'read from the cache'):
        assert_close(ours.encode_text(prompts), expected, **close)

    image = torch.rand(1, 3, ours.image_size, ours.image_size) * 2 - 1
    patches, dense = (level.flatten(2).mT for level in ours(image))
    head = theirs.vision_model.head
    assert_close(head(patches), theirs.vision_model(image).pooler_output, **close)
    alone = patches[0, :, None]  # Each patch as a sequence of one, which gets all the attention.
    pooled, _ = head.attention(head.probe.expand_as(alone), alone, alone)
    assert_close(dense[0], pooled[:, 0], **close)
