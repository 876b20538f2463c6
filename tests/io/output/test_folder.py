"""The output folder's rule, case by case."""

import os
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from hyro_mmseg import InputError, save_predictions
from hyro_mmseg.io.output import entries
from hyro_mmseg.io.output.inputs import Input
from hyro_mmseg.io.output.run import Run
from tests.helpers import read_ids
from tests.io.output.runs import (
    CLASSES,
    FORMATS,
    LISTINGS,
    append_to,
    coco_labels,
    correct,
    files_in,
    label,
    listed,
    picture,
    request,
    run,
    write_photo,
)

pytestmark = pytest.mark.filterwarnings('error::UserWarning', 'ignore::DeprecationWarning')
OTHERS = ('cow', 'dog', 'background')


@pytest.fixture(autouse=True)
def _photos(_in_a_folder):
    write_photo('photos/a.png', 0)
    write_photo('photos/b.jpg', 1)
    write_photo('more/c.png', 2)


@pytest.mark.parametrize(
    'name',
    ['classes.json', 'label-studio.xml', 'cvat-labels.json', 'annotations.json', 'b.overlay.png',
     'yolo/labels/b.txt', 'yolo/data.yaml', 'palette/b.png', 'cutouts/b.1-dog.png'],
)  # fmt: skip
def test_a_file_of_the_users_is_named_before_any_work(name):
    Path('out', name).parent.mkdir(parents=True)
    Path('out', name).write_text('mine')
    with pytest.raises(InputError, match=f'{name} exists, and was not written by hyro'):
        run('photos', FORMATS)
    assert files_in() == {name: b'mine'}
    run('photos', FORMATS, overwrite=True)
    assert files_in()[name] != b'mine'


def test_an_input_is_never_replaced():
    write_photo('out/palette/a.png', 0)
    with pytest.raises(InputError, match=r'palette/a\.png is one of the inputs'):
        run('out/palette', ['palette'], overwrite=True)


def test_yolo_labels_can_be_made_beside_the_users_photos():
    shutil.copytree('photos', 'out/yolo/images')
    photos = files_in('photos')
    for option in range(2):
        run('out/yolo/images', ['yolo'], option=option)
    assert files_in('out/yolo/images') == photos
    assert set(files_in('out/yolo/labels')) == {'a.txt', 'b.txt'}


@pytest.mark.parametrize('skip_done', [False, True])
@pytest.mark.parametrize('name', ['annotations.json', 'yolo/labels/a.txt', 'yolo/data.yaml'])
def test_an_edit_outlasts_a_rerun(name, skip_done):
    run('photos', FORMATS)
    written, edited = files_in()[name], append_to(f'out/{name}')
    with mock.patch('warnings.warn'):
        run('photos', FORMATS, skip_done=skip_done)
    assert files_in()[name] == edited
    run('photos', FORMATS, overwrite=True)
    assert files_in()[name] == written


def test_an_edited_export_is_not_left_behind_in_silence():
    run('photos', ['coco'])
    edited = append_to('out/annotations.json')
    with pytest.raises(InputError, match=r'annotations\.json has been edited, and would not list'):
        run('more', ['coco'])
    assert 'c.labels.png' not in files_in()
    with pytest.warns(UserWarning, match=r'Kept your edits to out/annotations\.json'):
        run('more')
    assert files_in()['annotations.json'] == edited


def test_a_corrected_label_map_is_what_the_exports_show():
    run('photos', FORMATS)
    labels, before = correct('out/a.labels.png'), files_in()
    run('more')
    np.testing.assert_array_equal(coco_labels()['a.png'], labels)
    np.testing.assert_array_equal(read_ids('out/palette/a.png'), labels)
    assert all(files_in()[name] != before[name] for name in ('a.overlay.png', 'yolo/labels/a.txt'))
    with pytest.warns(UserWarning, match=r'Kept your edits to out/a\.labels\.png'):
        assert run('photos', option=1) == ['b']
    with pytest.raises(
        InputError, match=r'a\.labels\.png has been edited, and shows other classes'
    ):
        run(['photos', 'more'], classes=OTHERS)
    write_photo('photos/a.png', 9)
    with pytest.raises(InputError, match='edited, and its input has changed'):
        run('photos')
    np.testing.assert_array_equal(read_ids('out/a.labels.png'), labels)


def test_a_spoilt_or_deleted_label_map_leaves_the_exports_with_a_warning():
    run('photos', ['coco'])
    Image.new('RGB', (24, 18), 'red').save('out/a.labels.png')
    os.remove('out/b.labels.png')
    with pytest.warns(UserWarning) as said:
        run('more')
    assert 'b.jpg' in str(said[0].message) and 'a.labels.png holds values' in str(said[1].message)
    assert listed('out/annotations.json') == ['c.png']


def test_one_more_photo_joins_every_export_and_no_other_is_decoded():
    run('photos', FORMATS)
    with (
        mock.patch.object(entries, 'read_photo') as photo,
        mock.patch.object(entries.Entry, 'read_own') as result,
    ):
        run('more')
    assert not photo.called and not result.called
    for name in LISTINGS.values():
        assert sorted(listed(f'out/{name}')) == ['a.png', 'b.jpg', 'c.png']
    os.remove('out/summary.csv')
    run('more')
    assert 'summary.csv' not in files_in()


def test_a_photo_that_has_gone_stays_in_the_cvat_archive():
    run('photos', ['cvat'])
    photo = files_in('photos')['b.jpg']
    shutil.rmtree('photos')
    run('more')
    with zipfile.ZipFile('out/cvat.zip') as archive:
        assert archive.read('images/b.jpg') == photo
    with pytest.warns(UserWarning, match='for lack of the photo'):
        run('more', ['cutout'])


def test_runs_at_once_share_the_folder():
    for number in range(12):
        write_photo(f'shard{number % 3}/{number // 3}.png', number)
    with ThreadPoolExecutor(3) as threads:
        stems = [*threads.map(lambda shard: run(f'shard{shard}', ['coco', 'yolo']), range(3))]
    exported = coco_labels()
    assert len(exported) == 12
    for number in range(12):
        name = f'{stems[number % 3][number // 3]}.png'
        np.testing.assert_array_equal(exported[name], label(picture(number)).labels)


@pytest.mark.parametrize('classes', [CLASSES, OTHERS])
def test_ctrl_c_on_a_rerun_leaves_whole_exports(classes):
    run('photos', formats := ['coco', 'cvat', 'yolo', 'coco-panoptic'])
    before = files_in('out/yolo'), files_in('out/panoptic')
    with (
        pytest.warns(UserWarning, match='two lists') if classes == OTHERS else nullcontext(),
        pytest.raises(KeyboardInterrupt),
        Run('out', request(classes), formats, False) as out,
    ):
        result = label(picture(0), Path('photos/a.png'), classes, option=1)
        out.save(
            out.begin(
                [
                    Input(Path('photos/a.png'), Path('a.png')),
                    Input(Path('photos/b.jpg'), Path('b.jpg')),
                ]
            )[0],
            result,
        )
        raise KeyboardInterrupt
    assert listed('out/annotations.json') == listed('out/cvat.zip') == ['a.png', 'b.jpg']
    assert ((files_in('out/yolo'), files_in('out/panoptic')) == before) == (classes == OTHERS)
    for folder in ('out', 'fresh'):
        run('photos', formats, classes, option=1, out=folder)
    assert files_in('out/yolo') == files_in('fresh/yolo')


def test_other_classes_do_not_empty_an_export_unasked():
    run('photos', ['coco', 'yolo'])
    with pytest.raises(InputError, match=r'list a\.png, b\.jpg with other classes'):
        run('more', classes=OTHERS)
    run('more', classes=OTHERS, overwrite=True)
    assert listed('out/annotations.json') == ['c.png']
    assert list(files_in('out/yolo/labels')) == ['c.txt'] and 'a.labels.png' in files_in()


def test_done_means_the_same_content_and_the_same_request():
    write_photo('photos/c.bmp', 0)
    run('photos')
    assert run('photos', skip_done=True) == []
    assert len(run('photos', option=1, skip_done=True)) == 3
    request = {'classes': ('cat|kitten', *CLASSES[1:]), 'option': 1, 'skip_done': True}
    assert len(run('photos', **request)) == 3
    before = os.stat('photos/c.bmp')
    with mock.patch('hyro_mmseg.utils.hashes._SETTLED_NS', -(10**9)):
        assert run('photos', **request) == []
        write_photo('photos/c.bmp', 1)  # of the same size
        os.utime('photos/c.bmp', ns=(before.st_atime_ns, before.st_mtime_ns))
        assert run('photos', **request) == ['c']


def test_folders_can_be_renamed_and_copied():
    run('photos', FORMATS)
    os.rename('photos', 'renamed')
    assert run('renamed', skip_done=True) == []
    for name in ('renamed', 'out'):
        shutil.copytree(name, f'copy/{name}', copy_function=shutil.copyfile)
    write_photo('copy/renamed/a.png', 9)
    assert run('copy/renamed', FORMATS, skip_done=True, out='copy/out') == ['a']


def test_our_stale_files_go():
    run('photos', ['cutout'])
    Image.new('RGB', (24, 18)).save('photos/a.png')
    Path('out/.draft-123-iter_8.pth').write_text('a training is writing this')
    run('photos')
    left = [name for name in files_in() if name.startswith(('cutouts/a.', '.'))]
    assert sorted(left) == ['.draft-123-iter_8.pth', 'cutouts/a.0-cat.png']


def test_a_photo_from_an_array_is_saved_for_the_exports():
    for seeds in ([0], [0], [1]):
        save_predictions([label(picture(seed)) for seed in seeds], 'out', ['coco', 'cvat'])
    assert listed('out/annotations.json') == ['000000.png', '000000-2.png']
    np.testing.assert_array_equal(read_ids('out/000000-2.png'), picture(1))
    correct('out/000000.labels.png')
    assert save_predictions(label(picture(0)), 'out', overwrite=True) == ['000000']
    np.testing.assert_array_equal(coco_labels()['000000.png'], label(picture(0)).labels)
