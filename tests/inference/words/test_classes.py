import pytest

from hyro_mmseg import InputError, Vocabulary
from hyro_mmseg.inference.words.background import with_background
from hyro_mmseg.inference.words.resolving import resolve_literally, to_vocabulary
from tests.helpers import tiny_model


def prompts_of(vocabulary, name):
    pairs = zip(vocabulary.prompts, vocabulary.class_of_prompt, strict=True)
    return [prompt for prompt, vote in pairs if vocabulary.names[vote] == name]


def test_words_a_file_and_a_dict_agree(tmp_path):
    (tmp_path / 'list.txt').write_text('sofa, couch\ncat\n')
    expected = Vocabulary(('sofa', 'cat'), ('sofa', 'couch', 'cat'), (0, 0, 1))
    as_dict = {'sofa': ['sofa', 'couch'], 'cat': 'cat'}
    file = tmp_path / 'list.txt'
    for form in (['sofa | couch', ' cat'], iter(['sofa|couch', 'cat']), file, str(file), as_dict):
        assert to_vocabulary(form) == expected


def test_a_bare_string_is_a_benchmark_or_one_class(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / 'cat').write_text('dog')
    assert to_vocabulary('voc20b') == Vocabulary.of_benchmark('voc20b')
    for word in ('cat', 'tv/monitor', 'St. Bernard', '{}', '~5.5 m'):
        assert to_vocabulary(word).names == (word,)


@pytest.mark.parametrize(
    ('classes', 'message'),
    [
        (['cat', ' '], 'Class 1 has no name'),
        (['cat', 7], 'Class 1 has no name'),
        (['cat', 'dog', 'cat'], "'cat' is named twice"),
        (['cat|'], "'cat' has an empty prompt"),
        ({'cat': 0}, "'cat' needs a prompt"),
        ({'cat', 'dog'}, 'not as set'),
        (None, 'not as NoneType'),
        ([], 'not 0'),
        ('cat, dog', 'would be one class'),
        (['list.txt', 'dog'], r'list\.txt alone'),
        ('absent.txt', r'absent\.txt does not exist'),
    ],
)
def test_bad_classes(classes, message):
    with pytest.raises(InputError, match=message):
        to_vocabulary(classes)


def test_the_background_of_voc_is_that_of_the_published_protocol():
    assert with_background(to_vocabulary('voc20')) == Vocabulary.of_benchmark('voc20b')


def test_the_background_leaves_other_classes_their_words_and_keeps_its_place():
    vocabulary = with_background(to_vocabulary(['Background', 'coffee cup', 'Trees', 'wall clock']))
    things = prompts_of(vocabulary, 'Background')
    assert vocabulary.names == ('Background', 'coffee cup', 'Trees', 'wall clock')
    assert len(things) == 37 and not {'cup', 'tree', 'Background'} & set(things)


def test_a_name_in_another_script_is_asked_for_only_if_it_must_be(tmp_path):
    (tmp_path / 'list.txt').write_text('猫, cat\n狗\n', 'utf-8')
    for form in (['猫|cat', '狗'], tmp_path / 'list.txt'):
        assert to_vocabulary(form).prompts == ('猫', 'cat', '狗')
        asked = resolve_literally(tiny_model(), form)  # It reads only English.
        assert [asked.prompts_of(0), asked.prompts_of(1)] == [['cat'], ['狗']]


@pytest.mark.parametrize(
    'typed',
    ['dog . sea lion', 'dog. sea lion.', ['dog', '.', 'sea', 'lion', '.']],
)
def test_dots_part_classes_as_in_grounding_dino(typed):
    assert to_vocabulary(typed).names == ('dog', 'sea lion')


def test_a_dot_in_a_name_stays():
    names = ('St. Bernard', 'No. 5', 'etc.', '1.5 m post')
    assert to_vocabulary(names).names == names
