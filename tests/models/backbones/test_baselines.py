"""The training-free methods: CLIP's last block, and the protocol of sliding windows."""

import json
from unittest import mock

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from torch.testing import assert_close

import projects.custom_block  # noqa: F401
from hyro_mmseg import CLIPBackbone, InputError, OpenVocabSegmentor, Vocabulary
from hyro_mmseg.cli import main
from hyro_mmseg.cli.config_options import read_config
from hyro_mmseg.inference.encoding import ImagePreparer
from hyro_mmseg.inference.pipeline import _favour_background
from hyro_mmseg.models.protocol import Protocol
from tests.helpers import TINY_CLIP, perturb, sample_of, tiny_model


def tiny_baseline(name):
    config = read_config(f'{name}_vit-b16')
    config.model.backbone.update(TINY_CLIP, taps=(), image_size=16)
    config.model.test_cfg.update(view_size=16, canvas_size=24, stride=8)
    config.test_dataloader.num_workers = 0
    for changes in config.protocols.values():
        changes.pop('view_size', None)
    return config


@pytest.mark.parametrize(
    'method', ['maskclip', 'sclip', 'clearclip', 'naclip', 'ValueAttentionBlock']
)
def test_the_last_block_follows_the_methods_formula(method):
    backbone, seen = CLIPBackbone(**TINY_CLIP, last_block=method), []
    visual = backbone.clip.visual
    *_, before, block = visual.transformer.resblocks
    before.register_forward_hook(lambda _, __, output: seen.append(output[0]))
    dense = backbone(torch.randn(1, 3, 32, 32))[-1]

    (x,) = seen
    q, k, v = F.linear(block.ln_1(x), block.attn.in_proj_weight, block.attn.in_proj_bias).chunk(
        3, 1
    )
    places = torch.cartesian_prod(torch.arange(8.0), torch.arange(8.0))
    near, heads = torch.zeros(65, 65), []
    near[1:, 1:] = (-torch.cdist(places, places).square() / 50).exp()
    for head in (slice(0, 16), slice(16, 32)):
        by_q, by_k, by_v = (one[:, head] @ one[:, head].T / 4 for one in (q, k, v))
        weights = {
            'maskclip': torch.eye(len(x)),
            'sclip': by_q.softmax(1) + by_k.softmax(1),
            'clearclip': by_q.softmax(1),
            'naclip': (by_k + near).softmax(1),
            'ValueAttentionBlock': by_v.softmax(1),
        }[method]
        heads.append(weights @ v[:, head])
    y = block.attn.out_proj(torch.cat(heads, 1))
    if method in ('maskclip', 'sclip'):
        y = x + y + block.mlp(block.ln_2(x + y))
    assert_close(dense[0].flatten(1).T, (visual.ln_post(y) @ visual.proj)[1:], atol=1e-5, rtol=0)


def test_proxyclip_averages_the_values_where_the_guide_finds_them_alike(towers):
    proxy = dict(type='ProxyCLIPBlock', guide=towers['image_model'], guide_size=16)
    backbone, seen = CLIPBackbone(**TINY_CLIP, last_block=proxy), []
    visual, rgb = backbone.clip.visual, torch.rand(1, 3, 32, 32)
    *_, before, block = visual.transformer.resblocks
    before.register_forward_hook(lambda _, __, output: seen.append(output[0]))
    mean, std = (torch.tensor(one).view(3, 1, 1) for one in (backbone.mean, backbone.std))
    dense = backbone((255 * rgb - mean) / std)[-1]

    (guide,) = backbone.last_block.guide(F.interpolate(rgb, 16, mode='bilinear'))
    unit = F.normalize(guide[0].flatten(1), dim=0)
    logits = 3 * (unit.T @ unit - 1.2 * (unit.T @ unit).mean())
    v = F.linear(block.ln_1(seen[0]), block.attn.in_proj_weight, block.attn.in_proj_bias)[1:, 64:]
    v = F.interpolate(v.T.reshape(1, 32, 8, 8), 4, mode='bilinear')[0].flatten(1).T
    y = block.attn.out_proj(logits.masked_fill(logits < 0, -torch.inf).softmax(1) @ v)
    assert_close(dense[0].flatten(1).T, visual.ln_post(y) @ visual.proj, atol=1e-4, rtol=0)


def test_scclip_averages_where_the_earlier_blocks_find_patches_alike():
    architecture = TINY_CLIP['architecture']
    deep = {**architecture, 'vision_cfg': {**architecture['vision_cfg'], 'layers': 12}}
    backbone = CLIPBackbone(**{**TINY_CLIP, 'architecture': deep}, last_block='scclip')
    visual, seen = backbone.clip.visual, []
    *earlier, block = visual.transformer.resblocks
    for one in earlier:
        one.register_forward_hook(lambda _, __, output: seen.append(output[0, 1:]))
    dense = backbone(torch.randn(1, 3, 32, 32))[-1]

    early, middle = (F.cosine_similarity(seen[i][:, None], seen[i], dim=2) for i in (3, 8))
    alike = torch.where(middle < middle.mean(), 0, (10 * middle).exp())
    first, second = (one * F.hardtanh(0.5 + 20 * (one - 0.4), 0, 1) for one in (middle, early))
    assert 0 < (first == 0).float().mean() < 1
    y = 0
    for x in (first @ seen[10] / first.sum(1, keepdim=True), sum(seen[3:10])):
        qkv = F.linear(block.ln_1(x), block.attn.in_proj_weight, block.attn.in_proj_bias)
        _, k, v = qkv.view(64, 3, 2, 16).permute(1, 2, 0, 3)
        weights = (k @ k.mT / 4).softmax(2) + alike / alike.sum(1, keepdim=True)
        y += torch.cat([*(weights @ v)], 1) / 2
    y = block.attn.out_proj(second @ y / second.sum(1, keepdim=True))
    assert_close(dense[0].flatten(1).T, visual.ln_post(y) @ visual.proj, atol=1e-4, rtol=0)


def test_an_unknown_last_block_is_named():
    with pytest.raises(InputError, match=r"one of catseg, .*naclip.*not 'nalcip'"):
        CLIPBackbone(**TINY_CLIP, last_block='nalcip')


@pytest.mark.parametrize('given', [{}, {'last_block': 'sclip'}])
def test_a_checkpoint_keeps_the_last_block_that_it_was_trained_with(given, tmp_path):
    cache = dict(feature_cache_gb=0.1, feature_cache_dir=str(tmp_path))
    image, labels = torch.randn(1, 3, 32, 32), torch.randint(2, (32, 32))
    samples, losses = [sample_of(Vocabulary.of(['cat', 'dog']), labels)], []
    for settings in ({'new_last_block': None}, {'new_last_block': 'clearclip'}, {}):
        torch.manual_seed(0)
        trained = perturb(tiny_model(backbone={**given, **settings}))
        model = tiny_model(backbone=given, train_cfg=cache)
        model.load_state_dict(trained.state_dict())
        assert_close(model.loss(image, samples), trained.loss(image, samples))
        again = tiny_model(backbone=given)
        again.load_state_dict(model.state_dict())
        assert_close(again(image), trained(image), rtol=0, atol=0)
        losses.append(trained.loss(image, samples)['decode.loss'])
    assert len({loss.item() for loss in losses}) == (1 if given else 3)


def test_the_windows_are_those_of_the_published_protocol():
    windows = Protocol('softmax', 'windows', 224, 336, stride=112).windows((375, 500))
    assert [window[:2] for window in windows] == [(y, x) for y in (0, 112) for x in (0, 112, 224)]
    assert windows[-1][2:] == (336, 448)
    with pytest.raises(InputError, match='needs a stride'):
        Protocol('softmax', 'windows')


@pytest.mark.parametrize('name', ['maskclip', 'sclip', 'clearclip'])
def test_a_photo_is_resized_once_while_it_has_8_bits(name):
    config, model = read_config(f'{name}_vit-b16'), MODELS.build(tiny_baseline(name).model)
    pixels = np.random.default_rng(0).integers(256, size=(333, 500, 3), dtype=np.uint8)
    canvas = Protocol('softmax', **config.model.test_cfg).windows(pixels.shape[:2])[-1]
    resized = torch.from_numpy(cv2.resize(pixels, (canvas.right, canvas.bottom)))
    image = ImagePreparer(model, config.test_dataloader.dataset.pipeline)(pixels)
    assert torch.equal(image, model.normalise(resized.permute(2, 0, 1).float()))


def test_logits_are_averaged_where_windows_overlap():
    config = tiny_baseline('sclip').model
    config.update(template='{}', prompts=None, test_cfg=dict(config.test_cfg, keep_scores=True))
    config.test_cfg['canvas_size'] = 16
    model, image = MODELS.build(config).eval(), torch.randn(1, 3, 16, 24)
    words = Vocabulary.of(['cat', 'dog', 'sky'])
    left, right = (
        F.interpolate(model.encode_decode(part, words), 16, mode='bilinear')[0]
        for part in (image[..., :16], image[..., 8:])
    )
    logits = torch.cat([left[..., :8], (left[..., 8:] + right[..., :8]) / 2, right[..., 8:]], -1)
    scores = model.predict(image, [sample_of(words)])[0].seg_logits.data
    assert_close(scores, logits.softmax(0), atol=1e-4, rtol=0)


def test_small_classes_and_unsure_pixels_go_to_the_background():
    cat, dog, unsure = [0.1, 0.8, 0.1], [0.15, 0.05, 0.8], [0.3, 0.4, 0.3]
    maps = torch.tensor([cat] * 8 + [dog, unsure]).T[:, None].clone()
    protocol = Protocol('softmax', 'windows', stride=1, min_area=0.1, min_score=0.5)
    _favour_background(maps, torch.arange(3), 0, protocol)
    assert maps.argmax(0).tolist() == [[1] * 8 + [0, 0]]


@pytest.mark.parametrize('name', ['maskclip', 'sclip', 'clearclip'])
def test_each_config_scores_untrained(name, data_root, tmp_path):
    config = tiny_baseline(name)
    assert len(MODELS.build(config.model).embed_prompts(['cat'])) == 1
    config.model.template = 'a {}'  # 80 would take long.
    config.dump(tmp_path / 'tiny.py')
    flags = ['--benchmarks', 'voc20b', '--data-root', str(data_root), '--work-dir', str(tmp_path)]
    assert main(['test', str(tmp_path / 'tiny.py'), '--untrained', *flags]) == 0
    assert json.loads((tmp_path / 'results.json').read_text())['voc20b']['images'] == 3


@pytest.mark.parametrize('name', ['sclip', 'naclip', 'proxyclip', 'clearclip'])
def test_each_prompt_of_a_protocol_is_for_a_class_of_its_benchmark(name):
    for benchmark, changes in read_config(f'{name}_vit-b16').protocols.items():
        names, prompts = Vocabulary.of(benchmark).names, changes.get('prompts') or {}
        if 'wine glass' in prompts:
            asked = Vocabulary.of(benchmark).with_prompts(prompts).prompts
            assert asked and not any(' ' in prompt for prompt in asked)
        else:
            assert set(prompts) <= set(names)


def test_the_table_of_eight_scores_each_benchmark_by_its_own_protocol(data_root, tmp_path, capfd):
    def score(config, *benchmarks):
        config.dump(tmp_path / 'tiny.py')
        flags = ['--data-root', data_root, '--work-dir', tmp_path, '--benchmarks', *benchmarks]
        assert main(['test', str(tmp_path / 'tiny.py'), '--untrained', *map(str, flags)]) == 0
        return json.loads((tmp_path / 'results.json').read_text())

    def seeing(model, image, sample):
        vocabulary = model._sample_vocabulary(sample)
        settings = model.backbone.image_size, model.decode_head.logit_scale, model.protocol.min_area
        seen[len(vocabulary)] = min(image.shape[1:]), *settings, 'ship' in vocabulary.prompts
        label(model, image, sample)

    config, seen, label = tiny_baseline('sclip'), {}, OpenVocabSegmentor._label
    config.model.template = 'a {}'
    config.test_dataloader.dataset.pipeline[1].scale = (2048, 24)
    config.protocols['coco-stuff'].update(canvas_size=12, view_size=8)
    with mock.patch.object(OpenVocabSegmentor, '_label', seeing):
        results = score(config, 'eight')
    assert seen == {
        21: (24, 16, 65, 0.1, True),
        20: (24, 16, 40, 0.1, True),
        81: (24, 16, 50, 0.0, False),
        171: (12, 8, 40, 0.1, False),
    }
    out, err = capfd.readouterr()
    mean = np.mean([scores['mIoU'] for scores in results.values()])
    assert f'Mean mIoU over only 4 of the eight: {mean:.2f}' in out and 'hIoU' not in out
    assert 'not scored: pc60, pc59, cityscapes, ade150.' in out and 'Skipping cityscapes' in err


@pytest.mark.parametrize(
    ('option', 'message'),
    [('voc21.stride=4', "protocols names 'voc21'"), ('pc60.strid=4', "has no setting 'strid'")],
)
def test_a_typo_in_the_protocols_is_named(option, message, data_root, tmp_path, capsys):
    tiny_baseline('sclip').dump(tmp_path / 'tiny.py')
    flags = ['--data-root', str(data_root), '--work-dir', str(tmp_path), '--cfg-options']
    assert (
        main(['test', str(tmp_path / 'tiny.py'), '--untrained', *flags, f'protocols.{option}']) == 1
    )
    assert message in capsys.readouterr().err
