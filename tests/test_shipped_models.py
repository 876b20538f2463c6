"""The models that ship in the package, and CLIP, on their real weights."""

import os
import socket
from pathlib import Path
from urllib.parse import urlsplit

import matplotlib
import pytest
import skimage
import torch
from huggingface_hub import constants
from PIL import Image

from hyro_mmseg import CLIPBackbone, Example, Predictor
from hyro_mmseg.checkpoints import ModelFile, find_model
from hyro_mmseg.checkpoints.model_file import plain
from hyro_mmseg.inference.objects.sam import Sam
from hyro_mmseg.inference.objects.skin import find_skin
from hyro_mmseg.models.backbones.pretrained import is_on_disk
from hyro_mmseg.options import DEFAULT_SAM
from hyro_mmseg.utils.hub import find_cached
from tests.helpers import DEFAULT, ROOT, load_config, read_ids, run_process
from tests.siglip_reference import assert_equals_transformers

SIGLIP2, DINOV2 = 'google/siglip2-base-patch16-224', 'facebook/dinov2-small'
DOWNLOAD_MINI = 'import hyro_mmseg; hyro_mmseg.Predictor("hyro-mini")'
PHOTO = Path(matplotlib.get_data_path(), 'sample_data', 'grace_hopper.jpg')
FACE, UNIFORM, STARS, WALL, CAP = (200, 260), (520, 300), (100, 50), (200, 470), (125, 200)


def require(*towers):
    """Skip only where the encoders are not on disk and there is no network."""
    if all(map(is_on_disk, towers)):
        return
    address = urlsplit(os.environ.get('HTTPS_PROXY') or constants.ENDPOINT)
    try:
        socket.create_connection((address.hostname, address.port or 443), timeout=10).close()
    except OSError as error:
        pytest.skip(f'the encoders are not in the cache, and there is no network ({error})')


def predict(folder, *arguments):
    arguments = 'predict', PHOTO, '--out', folder, *arguments
    output = run_process('python', '-m', 'hyro_mmseg', *arguments, HF_HUB_OFFLINE='0')
    return read_ids(folder / 'grace_hopper.labels.png'), output


@pytest.mark.parametrize(
    ('name', 'recipe', 'megabytes', 'word'),
    [
        ('hyro-siglip2', DEFAULT, 10, 'rug'),
        ('hyro-mini', '../mini/hyro_mini', 10, 'rug'),
    ],
)
def test_it_is_small_and_was_made_by_the_committed_config(name, recipe, megabytes, word):
    path, config = find_model(name), load_config(recipe)
    file = ModelFile.read(path)
    config.model.train_cfg.pop('feature_cache_dir', None)
    assert path.stat().st_size <= megabytes * 1e6
    assert (file.model, file.test_pipeline) == (plain(config.model), plain(config.test_pipeline))
    assert {'aeroplane', 'zebra', word} <= set(file.trained_on)
    assert 'chandelier' not in file.trained_on  # A-150 is scored as unseen.


@pytest.mark.slow
def test_a_file_that_was_tuned_from_the_starter_keeps_its_labels(tmp_path):
    require(DINOV2, 'sentence-transformers/all-MiniLM-L6-v2')
    stored = ROOT / 'tests' / 'checkpoints' / 'data'
    Image.fromarray(skimage.data.astronaut()[::2, ::2]).save(photo := tmp_path / 'a.png')
    arguments = photo, '--model', stored / 'tuned-starter.safetensors', '--out', tmp_path / 'out'
    run_process('python', '-m', 'hyro_mmseg', 'predict', *arguments, HF_HUB_OFFLINE='0')
    labels, expected = map(read_ids, (tmp_path / 'out/a.labels.png', stored / 'tuned-starter.png'))
    assert (labels == expected).mean() > 0.999  # CPUs round differently.


@pytest.mark.slow
def test_the_default_finds_parts_in_two_languages_and_equals_transformers(tmp_path):
    require(SIGLIP2, DINOV2)
    labels, output = predict(tmp_path, '--classes', 'face', 'uniform', '깃발', 'hat')
    assert 'Model: hyro-siglip2' in output and 'token_id' not in output
    assert [labels[place] for place in (FACE, UNIFORM, STARS, CAP)] == [0, 1, 2, 3]
    assert_equals_transformers(find_cached(SIGLIP2, ['config.json']).parent)


@pytest.mark.slow
def test_a_part_is_found_within_its_whole_and_no_other(tmp_path):
    require(DINOV2)
    cat = Path(skimage.data_dir, 'chelsea.png')
    no_siglip = {'model.backbone.text_model': str(tmp_path)}
    run_process('python', '-c', DOWNLOAD_MINI, HF_HUB_OFFLINE='0')
    predictor = Predictor('hyro-mini', cfg_options=no_siglip)
    head, other = (predictor(cat, [word], background=True) for word in ("cat's head", "cow's head"))
    assert head.labels[115, 170] == head.labels[240, 260] == 0  # an eye, and the nose
    assert other.areas["cow's head"] < 0.01


@pytest.mark.slow
def test_the_mini_needs_no_text_encoder_for_everyday_words(tmp_path):
    require(DINOV2)
    no_siglip = '--cfg-options', f'model.backbone.text_model={tmp_path}'
    words = '--classes', 'People', 'bandera', '--background'
    labels, _ = predict(tmp_path, '--model', 'hyro-mini', *words, *no_siglip)
    assert [labels[place] for place in (FACE, UNIFORM, STARS, WALL)] == [0, 0, 1, 2]


@pytest.mark.slow
def test_one_coin_finds_the_others_and_nothing_at_a_launch_pad():
    require(DINOV2)
    if not is_on_disk(DINOV2):
        run_process('python', '-c', DOWNLOAD_MINI, HF_HUB_OFFLINE='0')
    predictor, coins = Predictor('hyro-mini'), skimage.data.coins()
    mask = skimage.draw.polygon2mask(coins.shape, [(108, 154), (127, 173), (146, 154), (127, 135)])
    mine = {'item 7': Example(coins, mask=mask)}
    labels = predictor(coins, mine).labels
    middles, gaps = [(54, 44), (124, 102), (194, 274), (264, 176)], [(10, 10), (230, 20)]
    assert [labels[place] for place in (*middles, *gaps)] == [0, 0, 0, 0, 1, 1]
    assert predictor(skimage.data.rocket(), mine).areas['item 7'] == 0


@pytest.mark.slow
def test_the_default_precision_gives_nearly_the_labels_of_float32():
    require(DINOV2)
    if not is_on_disk(DINOV2):
        run_process('python', '-c', DOWNLOAD_MINI, HF_HUB_OFFLINE='0')
    usual, exact = Predictor('hyro-mini'), Predictor('hyro-mini', precision='float32')
    first, second = (one(PHOTO, ['person', 'flag', 'wall'], scores=True) for one in (usual, exact))
    assert (first.labels == second.labels).mean() > 0.98
    assert (first.scores != second.scores).any() == (usual.precision != 'float32')


@pytest.mark.slow
def test_skin_is_read_from_the_default_sam_and_an_orange_suit_is_none():
    require(DEFAULT_SAM)
    if not is_on_disk(DEFAULT_SAM):
        run_process('python', '-c', f'{DOWNLOAD_MINI}.sam', HF_HUB_OFFLINE='0')
    sam = Sam(DEFAULT_SAM, torch.device('cpu'))
    is_skin = find_skin(sam, sam.encode(skimage.data.astronaut(), (512, 512))) > 0
    assert is_skin[20:38, 49:63].mean() > 0.9  # the face, in cells of four pixels
    assert is_skin[55:].mean() < 0.01


@pytest.mark.slow
def test_openais_clip_embeds_text_and_photos_as_open_clip_does():
    import open_clip

    name = 'ViT-B-16-quickgelu'
    repo = open_clip.get_pretrained_cfg(name, 'openai')['hf_hub'].rstrip('/')
    files = ['open_clip_model.safetensors']
    if not find_cached(repo, files):
        require(repo)
        download = 'import hyro_mmseg; hyro_mmseg.CLIPBackbone()'
        run_process('python', '-c', download, HF_HUB_OFFLINE='0')
    prompts = ['A photo of a cat in the scene', 'sky']
    theirs = open_clip.create_model(name, str(find_cached(repo, files))).eval()
    ours, seen = CLIPBackbone(image_size=224), []
    visual, image = ours.clip.visual, torch.randn(1, 3, 224, 224)
    *_, before, last = visual.transformer.resblocks
    before.register_forward_hook(lambda _, __, output: seen.append(output))
    with torch.no_grad():
        expected = theirs.encode_text(open_clip.tokenize(prompts))
        torch.testing.assert_close(ours.encode_text(prompts), expected, rtol=0, atol=1e-4)
        ours(image)  # It changes the last block, so the pooled embedding is finished here.
        pooled = visual.ln_post(last(*seen)[:, 0]) @ visual.proj
        torch.testing.assert_close(pooled, theirs.encode_image(image), rtol=0, atol=1e-4)
