import errno
import json
import re
import shutil
from unittest import mock

import numpy as np
import pytest
from mmseg.apis import MMSegInferencer, inference_model, init_model
from PIL import Image

from hyro_mmseg import Predictor, Vocabulary
from hyro_mmseg.checkpoints import ModelFile
from hyro_mmseg.cli import main
from hyro_mmseg.inference.pipeline import label_features
from hyro_mmseg.io.output.manifest import MANIFEST
from hyro_mmseg.results.prediction import save_labels
from tests.helpers import noise_photo, read_ids

pytestmark = pytest.mark.usefixtures('default_model')


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(*names):
        for seed, name in enumerate(names):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(noise_photo(20 + 5 * seed, 30, seed)).save(name)

    return write


def predict(*inputs, classes=('cat', 'dog', 'sky'), out='out'):
    return main(['predict', *inputs, '--classes', *classes, '--out', out])


def heights(folder):
    """The photos differ in height, which tells whose label map a file is."""
    paths = folder.rglob('*.labels.png')
    return {p.relative_to(folder).as_posix().split('.labels')[0]: len(read_ids(p)) for p in paths}


def test_one_photo_gives_one_mask_by_every_route(default_model, data_root, tmp_path):
    photo = str(data_root / 'VOCdevkit/VOC2012/JPEGImages/val0.jpg')
    expected = Predictor()(photo, 'voc20b').labels
    assert len(np.unique(expected)) > 1

    assert predict(photo, classes=['voc20b'], out=str(tmp_path)) == 0
    where = ['--data-root', str(data_root), '--work-dir', str(tmp_path), '--out', str(tmp_path)]
    assert main(['test', 'hyro-siglip2', '--benchmarks', 'voc20b', '--limit', '1', *where]) == 0
    config = ModelFile.read(default_model).to_config()
    config.model.vocabulary = 'voc20b'
    model, bgr = (
        init_model(config, str(default_model), 'cpu'),
        np.array(Image.open(photo))[..., ::-1],
    )
    inferencer = MMSegInferencer(config, str(default_model), device='cpu')
    for labels in (
        read_ids(tmp_path / 'val0.labels.png'),
        read_ids(tmp_path / 'voc20b' / 'val0.png'),
        inference_model(model, bgr).pred_sem_seg.data[0],
        inference_model(model, photo).pred_sem_seg.data[0],
        inferencer(photo)['predictions'],
        inferencer(bgr)['predictions'],
    ):
        np.testing.assert_array_equal(labels, expected)


def test_it_names_the_model_and_writes_the_classes(photos, tmp_path, capsys):
    photos('a.jpg')
    arguments = ['--classes', '猫|cat', '=1+1', '--background', '--out', 'out']
    assert main(['predict', 'a.jpg', *arguments]) == 0
    assert 'Model: hyro-siglip2' in capsys.readouterr().out
    written = sorted(path.name for path in (tmp_path / 'out').iterdir())
    assert written == ['.hyro', 'a.labels.png', 'a.overlay.png', 'classes.json', MANIFEST]
    classes = json.loads((tmp_path / 'out' / 'classes.json').read_text('utf-8'))
    assert [(c['id'], c['name']) for c in classes] == [(0, '猫'), (1, '=1+1'), (2, 'background')]
    assert classes[0]['prompts'] == ['猫', 'cat']
    assert classes[0]['colour'] == f'#{bytes(Vocabulary.from_names("猫").palette[0]).hex()}'


@pytest.mark.parametrize('classes', [['cat,dog'], ['cat, dog'], ['cat,', 'dog']])
def test_commas_between_classes(photos, tmp_path, classes):
    photos('a.jpg')
    assert predict('a.jpg', classes=classes) == 0
    written = json.loads((tmp_path / 'out' / 'classes.json').read_text())
    assert [c['name'] for c in written] == ['cat', 'dog']


def test_no_photo_takes_the_place_of_another(photos, tmp_path):
    photos('x/a.jpg', 'x/a.png', 'x/sub/a.jpg', 'y/A.jpg', 'y/a-2.jpg', 'z/a.jpg')
    expected = {'a': 20, 'a-2': 25, 'sub/a': 30, 'A-3': 35, 'a-2-2': 40}
    for _ in range(2):
        assert predict('x', 'y', 'x/a.jpg') == 0
        assert heights(tmp_path / 'out') == expected
    assert predict('z') == 0
    assert sorted(heights(tmp_path / 'out').values()) == [20, 25, 30, 35, 40, 45]


def test_bad_files_are_named_and_the_rest_are_done(photos, tmp_path, capsys):
    photos('x/a.jpg', 'x/z.jpg')
    (tmp_path / 'x' / 'cut.jpg').write_bytes((tmp_path / 'x' / 'a.jpg').read_bytes()[:300])
    (tmp_path / 'x' / 'notes.txt').write_text('not a photo, and not meant as one')
    (tmp_path / 'empty').mkdir()
    assert predict('x', 'absent.jpg', 'empty') == 1
    assert heights(tmp_path / 'out') == {'a': 20, 'z': 25}
    errors = capsys.readouterr().err
    for part in ('cut.jpg cannot', 'absent.jpg does not', 'empty holds no', 'error: 3 of the'):
        assert part in errors


def test_output_beside_the_photos_is_not_read_as_photos(photos, tmp_path):
    photos('x/a.jpg')
    assert predict('x', out='x') == predict('x', out='x') == 0
    assert heights(tmp_path / 'x') == {'a': 20}


def test_odd_names_and_a_looping_link(photos, tmp_path):
    photos('~draft.jpg', f'{"x" * 235}.jpg', f'{"y" * 250}.jpg', 'z.jpg')
    (tmp_path / 'loop').symlink_to(tmp_path)
    assert predict('.') == 1  # The longest leaves no room for a suffix.
    assert heights(tmp_path / 'out') == {'~draft': 20, 'x' * 235: 25, 'z': 35}


def test_a_corrected_map_is_kept_and_serves_as_a_mask(photos, tmp_path):
    photos('x/a.jpg')
    assert predict('x') == 0
    corrected = tmp_path / 'out' / 'a.labels.png'
    Image.new('L', (30, 20), 2).save(corrected)
    assert (
        main(['check_data', '--images', 'x', '--masks', 'out', '--classes', 'out/classes.json'])
        == 0
    )
    assert predict('x') == 0
    assert (read_ids(corrected) == 2).all()


def test_label_maps_that_other_classes_outdate_are_named(photos, capsys):
    photos('a.jpg', 'b.jpg')
    assert predict('a.jpg') == predict('b.jpg', classes=['wall', 'tree']) == 0
    assert 'no longer describes out/a.labels.png' in capsys.readouterr().err


def test_ids_above_255_are_saved(photos, default_model, tmp_path):
    photos('a.png')
    names = [*('x' * (i + 1) if i < 30 else f'x{i}' for i in range(260)), 'cat', 'dog', 'sky']
    shutil.copy(default_model, 'copy.safetensors')
    assert predict('a.png', '--model', 'copy.safetensors', classes=names) == 0
    expected = Predictor()('a.png', names).labels
    saved = read_ids(tmp_path / 'out' / 'a.labels.png')
    assert saved.dtype == np.uint16 and np.array_equal(saved, expected)


def test_the_flags_are_the_predictors_options(photos, tmp_path):
    Image.fromarray(noise_photo(60, 80)).save('a.png')
    flags = ['--refine', '--tile', '40', '--threshold', '0.1', '--opacity', '0']
    assert predict('a.png', *flags) == 0
    expected = Predictor()('a.png', ['cat', 'dog', 'sky'], refine=True, tile=40, threshold=0.1)
    np.testing.assert_array_equal(read_ids(tmp_path / 'out' / 'a.labels.png'), expected.labels)
    np.testing.assert_array_equal(read_ids('out/a.overlay.png')[:60, :80], expected.image)


def test_a_full_disk_stops_the_run_and_the_next_one_skips_what_is_done(photos, capsys):
    photos('x/a.jpg', 'x/b.jpg', 'x/c.jpg')
    full = OSError(errno.ENOSPC, 'No space left on device')
    second_fails = {'wraps': save_labels, 'side_effect': [mock.DEFAULT, full]}
    with mock.patch('hyro_mmseg.io.output.entries.save_labels', **second_fails):
        assert predict('x') == 1
    assert 'Stopped with 1 of 3 photos done' in capsys.readouterr().err
    assert predict('x', '--skip-done') == 0
    assert 'Labelled 2 photos and kept 1' in capsys.readouterr().out
    assert predict('x', '--skip-done', classes=['wall', 'tree']) == 0
    assert 'Labelled 3 photos,' in capsys.readouterr().out


def test_a_photo_too_large_for_the_memory_is_named_and_skipped(photos, tmp_path, capsys):
    photos('x/a.jpg', 'x/b.jpg')
    full = RuntimeError("DefaultCPUAllocator: can't allocate memory")
    first_fails = {'wraps': label_features, 'side_effect': [full, mock.DEFAULT]}
    with mock.patch('hyro_mmseg.inference.predictor.label_features', **first_fails):
        assert predict('x') == 1
    assert 'a.jpg is too large for the memory' in capsys.readouterr().err
    assert list(heights(tmp_path / 'out')) == ['b']


def test_the_version_and_ctrl_c_during_the_import(capsys):
    with pytest.raises(SystemExit, match='0'):
        main(['--version'])
    assert re.fullmatch(r'hyro \d+\.\d+.*\n', capsys.readouterr().out)
    with mock.patch('builtins.__import__', side_effect=KeyboardInterrupt):
        status = main(['convert', 'a', 'b'])
    assert (status, capsys.readouterr().err) == (130, 'Interrupted.\n')


def test_formats_cover_the_photos_that_were_done_before(photos, tmp_path):
    photos('x/a.jpg', 'x/sub/b.jpg')
    formats = ['--format', 'coco', 'csv', '--format', 'yolo', 'palette', 'cutout']
    assert predict('x', *formats, out='fresh') == predict('x', out='x') == 0
    for _ in range(2):  # The second run must not take the first one's pictures for photos.
        assert predict('x', '--skip-done', *formats, out='x') == 0
    for name in ('annotations.json', 'summary.csv', 'yolo/labels/sub/b.txt'):
        assert (tmp_path / 'x' / name).read_bytes() == (tmp_path / 'fresh' / name).read_bytes()
    assert heights(tmp_path / 'x') == {'a': 20, 'sub/b': 25}


def test_photos_that_are_encoded_together_get_their_own_labels(photos, tmp_path):
    photos('a.png', 'b.png', 'c.png')
    predictor, paths = Predictor(), [tmp_path / f'{name}.png' for name in ('a', 'lost', 'b', 'c')]
    query = predictor.query(classes := ['cat', 'dog', 'sky'])
    with mock.patch.object(predictor.model, 'encode', wraps=predictor.model.encode) as encode:
        results = dict(predictor.predict_each(paths, query, batch_size=3))
    assert encode.call_count == 2 and 'lost.png' in str(results.pop(paths[1]))
    for path, result in results.items():
        np.testing.assert_array_equal(result.labels, predictor(path, classes).labels)
