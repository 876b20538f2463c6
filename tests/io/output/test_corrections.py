"""What the page does with a folder: uploads, corrections, ticks and changes of the classes."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hyro_mmseg import InputError
from hyro_mmseg.io.folders import list_photos
from hyro_mmseg.io.output.folder import ChangedError, OutputFolder, is_output_folder
from hyro_mmseg.results.instance import Instance
from tests.helpers import read_ids
from tests.io.output.runs import (
    CLASSES,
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


@pytest.fixture
def folder():
    write_photo('photos/a.png', 0)
    write_photo('photos/b.png', 1)
    run('photos', ['coco'])
    return OutputFolder('out')


def paint(folder, stem, name, **options):
    """Give the top rows a class, as the page does."""
    result, painted = folder.read(stem), np.zeros((18, 24), bool)
    painted[:4] = True
    labels = np.where(painted, result.names.index(name), result.labels)
    result = replace(result, labels=labels, objects=None)
    return folder.correct(stem, result, folder.entry(stem).version, painted, **options), labels


def names_in(result):
    return np.array([*result.names, '']).take(result.labels, mode='clip')


def test_a_folder_tells_its_classes_and_its_entries(folder):
    assert is_output_folder(Path('out')) and not is_output_folder(Path('photos'))
    assert folder.vocabulary.names == folder.request.vocabulary.names == CLASSES
    a, _ = folder.entries()
    assert (a.stem, a.photo, a.current, a.checked) == (
        'a',
        Path('photos/a.png').resolve(),
        True,
        False,
    )
    assert a.record.confidence == pytest.approx(picture(0)[..., 1].mean() / 255, abs=1e-5)
    np.testing.assert_array_equal(folder.read('a').labels, label(picture(0)).labels)
    np.testing.assert_array_equal(folder.read('a').image, picture(0))
    assert OutputFolder('new').vocabulary is None and OutputFolder('new').entries() == []


def test_a_correction_is_on_the_disk_and_no_draft_replaces_it(folder):
    seen, overlay = folder.entry('a').version, files_in()['a.overlay.png']
    _, labels = paint(folder, 'a', 'dog')
    again = OutputFolder('out')
    assert again.entry('a').corrected and again.entry('a').painted().sum() == 4 * 24
    assert not again.save('a', label(picture(0), option=1))
    with pytest.raises(ChangedError):
        again.correct('a', label(picture(0)), seen)
    np.testing.assert_array_equal(read_ids('out/a.labels.png'), labels)
    again.update()
    np.testing.assert_array_equal(coco_labels()['a.png'], labels)
    assert files_in()['a.overlay.png'] != overlay
    assert (
        not paint(folder, 'a', 'cat', draft=True)[0].checked and folder.entry('a').painted() is None
    )
    assert not list(Path('out').glob('*.painted.png'))


def test_a_tick_belongs_to_the_labels_that_were_seen(folder):
    seen = folder.entry('a').version
    assert folder.tick('a', seen).ticked
    assert run('photos', option=1) == ['b'] and folder.entry('a').ticked
    assert not folder.tick('a', seen, on=False).checked
    folder.tick('a', seen)
    correct('out/a.labels.png')
    assert not folder.entry('a').ticked and folder.entry('a').painted().all()
    with pytest.raises(ChangedError):
        folder.tick('a', seen)


def test_objects_outlast_a_correction_without_any(folder):
    labels = np.full((18, 24), 2)
    labels[8:, :12] = 0
    halves = [np.zeros((18, 24), bool) for _ in range(2)]
    halves[0][8:, :6] = halves[1][8:, 6:12] = True
    cats = [Instance.from_mask(half, 'cat', 0, 0.5) for half in halves]
    folder.save('a', replace(label(picture(0)), labels=labels, objects=cats, things=(0,)))
    paint(folder, 'a', 'dog')
    folder.use(request(('dog', 'cat', 'background')))
    assert [(one.label, one.area) for one in folder.read('a').objects] == [(1, 60), (1, 60)]


def test_corrections_keep_their_classes_by_name(folder):
    paint(folder, 'a', 'dog')
    folder.tick('a', folder.entry('a').version)
    before, colours = names_in(folder.read('a')), folder.vocabulary.palette
    folder.use(request(('cow', 'background', 'cat')))
    assert folder.vocabulary.names == ('cow', 'background', 'cat', 'dog')
    assert folder.vocabulary.palette[1:] == [colours[2], colours[0], colours[1]]
    np.testing.assert_array_equal(
        np.array(folder.vocabulary.names)[read_ids('out/a.labels.png')], before
    )
    a, b = folder.entries()
    assert (a.ticked, a.fits, b.fits, b.current) == (True, True, False, False)
    np.testing.assert_array_equal(names_in(folder.read('b')), names_in(label(picture(1))))
    with pytest.raises(InputError, match=r'list b\.png with other classes'):
        folder.update(['coco'])
    with pytest.warns(UserWarning, match='Kept your edits'):
        assert run('photos', classes=('cow', 'background', 'cat'), skip_done=True) == ['b']
    assert listed('out/annotations.json') == ['a.png', 'b.png']


def test_a_renamed_class_reaches_every_export(folder):
    folder.tick('a', folder.entry('a').version)
    folder.rename_class('cat', 'kitten')
    assert [(e.current, e.ticked) for e in folder.entries()] == [(True, True), (True, False)]
    folder.update(['cutout'])
    categories = json.loads(files_in()['annotations.json'])['categories']
    assert categories[0]['name'] == json.loads(files_in()['classes.json'])[0]['name'] == 'kitten'
    assert 'cutouts/a.0-kitten.png' in files_in()
    with pytest.raises(InputError, match="'dog' is a class already"):
        folder.rename_class('kitten', 'dog')


def test_an_upload_lives_in_the_folder_until_it_is_removed(folder):
    write_photo('c.png', 2)
    data = Path('c.png').read_bytes()
    assert folder.upload('..\\x/c.png', data) == folder.upload('c.png', data) == 'c'
    assert folder.upload('c.png', files_in('photos')['a.png']) == 'c-2'
    assert folder.entry('c').labels is None and folder.save('c', label(picture(2)))
    folder.update(['yolo'])
    assert [path.name for path in list_photos(Path('out')).photos] == ['c-2.png', 'c.png']
    paint(folder, 'c', 'dog')
    for stem in ('c', 'a'):
        folder.remove(stem)
    folder.update()
    assert not [name for name in files_in() if Path(name).name.startswith(('c.', 'a.'))]
    assert listed('out/annotations.json') == ['b.png'] and os.path.exists('photos/a.png')


def test_a_changed_photo_leaves_its_correction_alone(folder):
    _, labels = paint(folder, 'a', 'dog')
    write_photo('photos/a.png', 7)
    write_photo('photos/b.png', 8)
    stems = folder.add({Path('photos', name): Path(name) for name in ('a.png', 'b.png')})
    assert list(stems.values()) == ['a-2', 'b'] and folder.entry('b').labels is None
    np.testing.assert_array_equal(read_ids('out/a.labels.png'), labels)


def test_any_format_is_written_elsewhere_for_chosen_entries(folder):
    _, labels = paint(folder, 'b', 'dog')
    folder.export('coco', Path('zip'), ['b'])
    folder.export('yolo', Path('zip'))
    assert list(coco_labels('zip/annotations.json')) == ['b.png']
    np.testing.assert_array_equal(coco_labels('zip/annotations.json')['b.png'], labels)
    assert set(files_in('zip/yolo/labels')) == {'a.txt', 'b.txt'}
