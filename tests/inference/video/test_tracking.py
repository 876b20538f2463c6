"""Tracks from words and descriptions."""

import csv
from dataclasses import replace
from itertools import count, islice
from unittest import mock

import numpy as np
import pytest

from hyro_mmseg import InputError, Vocabulary, label_live, label_video
from hyro_mmseg.cli import main
from hyro_mmseg.inference.video.between import filled_in
from hyro_mmseg.inference.video.movement import measure_paths, read_movement
from hyro_mmseg.inference.video.tracking import Tracker
from hyro_mmseg.io.video.frames import Frame
from hyro_mmseg.options import Options
from hyro_mmseg.results.instance import Instance
from hyro_mmseg.results.overlay import draw_overlay
from tests.io.output.test_command import ctrl_c_at_frame
from tests.sams import ColourSam, label_by_colour
from tests.videos import BLUE, HEIGHT, WIDTH, Shape, film, overlap, write_video

WALL = Shape(80, 0, (170, 170, 170), square=True, radius=24)


def track(shapes, count, score=0.9, found=None, chosen=(), fps=10, **options):
    """Give the ids that each shape had, frame by frame. ``found`` changes what a search finds."""
    pixels, owners = film(shapes, count)

    def search(frame):
        own = owners[number := round(frame.time * fps)]
        masks = [own == index for index, shape in enumerate(shapes) if shape is not WALL]
        masks = found(number, masks) if found else masks
        return [Instance.from_mask(mask, 'ball', 0, score) for mask in masks if mask.any()]

    tracker = Tracker(ColourSam(), search, [0], chosen, Options(**options))
    frames = (Frame(one, number / fps, 1 / fps) for number, one in enumerate(pixels))
    ids = np.zeros((len(shapes), count), int)
    for number, (_, objects) in enumerate(filled_in(tracker.follow(frames))):
        for one in objects.values():
            best = max(range(len(shapes)), key=lambda n: overlap(owners[number] == n, one.mask))
            if one.mask[owners[number] == best].any():
                ids[best, number] = one.track_id
    return ids


def test_shapes_that_cross_keep_their_ids():
    ids = track([Shape(20, 6), Shape(140, -6, BLUE, square=True)], 20)
    assert [set(own) - {0} for own in ids] == [{1}, {2}] and ids[:, [0, -1]].all()


@pytest.mark.parametrize(('fps', 'expected'), [(10, {1}), (1, {1, 2})])
def test_an_id_lasts_through_a_short_occlusion_alone(fps, expected):
    ids = track([Shape(20, 6), WALL], 20, fps=fps)[0]
    assert not ids[8:13].any() and set(ids) - {0} == expected


@pytest.mark.parametrize('every', [1, 2])
def test_what_enters_between_two_searches_is_followed_back(every):
    ids = track([Shape(30, 1), Shape(120, -1, BLUE, frames=range(7, 99))], 18, every=every)
    assert (ids[0] == 1).all() and (ids[1, 7:] == 2).all() and not ids[1, :5].any()


@pytest.mark.parametrize('frames', [[5], [4, 5], [0], [11]])
def test_a_ghost_is_no_object_and_takes_no_id(frames):
    ghost, late = (
        Shape(80, 0, BLUE, frames=frames),
        Shape(130, 0, (40, 220, 40), frames=range(8, 12)),
    )
    ids = track([Shape(30, 0), ghost, late], 12)
    assert [set(own) - {0} for own in ids] == [{1}, set(), {2}]


@pytest.mark.parametrize(('searches', 'expected'), [([5], 0), ([5, 10], 1)])
def test_an_unsure_object_must_be_found_twice(searches, expected):
    ids = track([Shape(30, 1)], 14, 0.4, lambda number, masks: masks * (number in searches))
    assert (ids == expected).all()


@pytest.mark.parametrize(('searches', 'expected'), [([15], 0), ([15, 20], 1), ([15, 25], 1)])
def test_an_unsure_object_that_was_long_in_view_has_its_second_chance_too(searches, expected):
    ids = track([Shape(30, 1)], 36, 0.4, lambda number, masks: masks * (number in searches))[0]
    assert (ids[15:] == expected).all() and ids.max() == expected


def test_a_track_over_two_objects_is_split_once_a_search_tells_them_apart():
    def found(number, masks):
        return masks if number else [masks[0] | masks[1]]

    ids = track([Shape(60, 0, radius=12), Shape(80, 0)], 16, found=found)
    assert [sorted(ids[:, number]) for number in (5, 10, 15)] == [[1, 2]] * 3


def test_a_chosen_object_is_searched_for_once_and_kept():
    searches = []

    def the_left_one(number, masks):
        searches.append(number)
        return masks[:1]

    ids = track([Shape(20, 6), WALL], 20, found=the_left_one, chosen=[0], fps=1)[0]
    assert searches == [0] and set(ids) == {0, 1} and ids[-1] == 1


def test_a_cut_ends_every_track():
    clips = [film([Shape(80, 0, radius=4)], 4, seed=seed) for seed in (0, 1)]
    frames = [Frame(one, n / 10, 0.1) for n, one in enumerate(clips[0][0] + clips[1][0])]
    found = [Instance.from_mask(clips[0][1][0] == 0, 'ball', 0)]
    followed = Tracker(ColourSam(), lambda _: found, [0]).follow(frames)
    assert [list(one.objects) for one in followed] == [[1]] * 4 + [[2]] * 4


@pytest.mark.parametrize(
    ('phrase', 'expected'),
    [
        ('the car moving left', (('car',), 'left', 1)),
        ('the red cars that are driving to the right', (('red cars',), 'right', None)),
        ('the bird flying from left to right', (('bird',), 'right', 1)),
        ('the one that stands still', (('person', 'animal', 'vehicle'), 'still', 1)),
        ("the dog that doesn't move", (('dog',), 'still', 1)),
        ('people walking towards the camera', (('people',), 'closer', None)),
        ('the fastest horse', (('horse',), 'fastest', 1)),
        ('the moving car', (('car',), 'moving', 1)),
        ('the dog on the left', None),
        ('moving walkway', None),
        ('still life', None),
    ],
)
def test_motion_is_read(phrase, expected):
    assert read_movement(phrase) == expected


def test_motion_is_judged_against_the_scene_while_the_camera_pans():
    pixels, owners = film(
        [Shape(x, v, y=y, radius=6) for x, v, y in [(40, 2, 12), (80, 0, 32), (130, -1, 52)]],
        12,
        pan=3,
    )
    paths = measure_paths(
        (
            Frame(one, n / 10, 0.1),
            {i: Instance.from_mask(owners[n] == i, 'car', 0) for i in range(3)},
        )
        for n, one in enumerate(pixels)
    )
    ways = ['moving right', 'that stands still', 'moving left', 'moving up', 'moving fastest']
    assert [read_movement(f'the car {way}').choose(paths) for way in ways] == [
        [0],
        [1],
        [2],
        [],
        [0],
    ]


def test_a_motion_chooses_among_the_tracks_of_its_noun(predictor, monkeypatch):
    label_by_colour(monkeypatch)
    frames, owners = film([Shape(30, 3, y=16), Shape(130, -3, BLUE, y=46)], 6)
    classes, options = ['the ball moving left'], dict(background=True, objects=True)
    for result, own in zip(
        label_video(predictor, iter(frames), classes, **options), owners, strict=True
    ):
        assert [(one.name, one.track_id) for one in result.objects] == [(classes[0], 1)]
        assert overlap(result.mask(classes[0]), own == 1) > 0.8
    with pytest.raises(InputError, match='judged on a whole clip'):
        label_live(predictor, 'camera', classes, **options)


@pytest.mark.parametrize('objects', [False, True])
def test_a_description_keeps_the_object_that_it_chose(predictor, monkeypatch, objects):
    label_by_colour(monkeypatch)
    frames, owners = film([Shape(60, 8, y=16), Shape(100, -8, BLUE, y=46)], 7)
    options = dict(background=True, objects=objects, fps=2)
    *_, last = label_video(predictor, frames, ['the ball on the left'], **options)
    assert overlap(last.labels == 0, owners[-1] == 0) > 0.8 and last.objects[0].track_id == 1


def test_an_object_keeps_its_shade_and_its_number_stays_in_place():
    def drawn(wide_end, *others):
        mask = np.zeros((HEIGHT, WIDTH), bool)
        mask[20:44, 20:140] = mask[19:45, wide_end] = True
        one = replace(Instance.from_mask(mask, 'cat', 0), track_id=2)
        image, labels = np.zeros((HEIGHT, WIDTH, 3), np.uint8), np.zeros(mask.shape, int)
        overlay = draw_overlay(image, labels, Vocabulary.of(['cat']), objects=[*others, one])
        return np.asarray(overlay)[23:41, 23:137]

    corner = np.pad([[True]], ((0, HEIGHT - 1), (0, WIDTH - 1)))
    newcomer = replace(Instance.from_mask(corner, 'cat', 0), track_id=3)
    first, later = drawn(slice(20, 50)), drawn(slice(110, 140), newcomer)
    assert (first[0, 0] == later[0, 0]).all()
    numbers = [np.flatnonzero((one != one[0, 0]).any((0, 2))).mean() for one in (first, later)]
    assert abs(numbers[0] - numbers[1]) < 6


def test_label_video_follows_objects_and_checks_their_names_at_once(predictor, monkeypatch):
    label_by_colour(monkeypatch)
    clip, _ = film([Shape(20, 4)], 2)
    results = label_video(predictor, clip, ['ball', 'sky'], smoothing=0, objects=True)
    assert [[one.track_id for one in result.objects] for result in results] == [[1], [1]]
    with pytest.raises(InputError, match="'cat' cannot be split"):
        label_video(predictor, clip, ['ball', 'sky'], objects=['cat'])


def test_objects_on_a_background_need_the_model_only_for_searches(predictor, monkeypatch):
    label_by_colour(monkeypatch)
    clip, owners = film([Shape(20, 4)], 8)
    with mock.patch.object(predictor, 'predict', wraps=predictor.predict) as predict:
        results = list(label_video(predictor, clip, ['ball'], background=True, objects=True))
    assert predict.call_count == 2
    assert (
        min(overlap(r.mask('ball'), own == 0) for r, own in zip(results, owners, strict=True)) > 0.8
    )


def test_live_objects_wait_for_no_later_frame(predictor, monkeypatch):
    label_by_colour(monkeypatch)
    taken, (scene, _) = count(), film([Shape(20, 4)], 5)
    with mock.patch('hyro_mmseg.io.video.streams.LiveSource') as source:
        source().frames.return_value = (Frame(pixels, next(taken), 1) for pixels in scene)
        results = label_live(predictor, 'camera', ['ball'], background=True, objects=True)
        assert [one.objects[0].track_id for one in islice(results, 3)] == [1, 1, 1]
    assert next(taken) == 3


def test_ids_last_through_a_crossing_and_a_resumed_run_into_the_summary(
    default_model, monkeypatch, tmp_path, capsys
):
    label_by_colour(monkeypatch)
    late = Shape(80, 0, (40, 220, 40), y=8, radius=6, frames=range(13, 18))
    clip, _ = film([Shape(20, 6), Shape(140, -6, BLUE, square=True), late], 18)
    write_video(tmp_path / 'clip.mkv', clip, codec='ffv1', layout='bgr0')
    command = (
        f'predict {tmp_path}/clip.mkv --model {default_model} --classes ball sky cat --objects '
        f'--smoothing 0 --format csv --out {tmp_path}/out'
    )
    with ctrl_c_at_frame(11):  # One shape has just been hidden by the other.
        assert main(command.split()) == 130
    assert main(command.split()) == 0
    printed = capsys.readouterr().out
    assert 'keeping 11 frames' in printed and 'ball: 3, cat: 0' in printed

    def table(name):
        return list(csv.reader((tmp_path / 'out' / name).read_text('utf-8-sig').splitlines()))[1:]

    ends = [row for row in table('objects.csv') if row[0] in ('clip/000000.jpg', 'clip/000017.jpg')]
    assert [row[2] for row in ends] == ['1', '2', '2', '3', '1']  # from left to right
    assert [row[:5] for row in table('clip.tracks.csv')] == [
        ['ball', '3', '1', '0.0', '1.7'],
        ['ball', '3', '2', '0.0', '1.7'],
        ['ball', '3', '3', '1.3', '1.7'],
        ['cat', '0', '', '', ''],
    ]


def test_a_face_that_flashes_by_between_two_searches_keeps_its_labels(predictor, monkeypatch):
    label_by_colour(monkeypatch)
    pixels, owners = film([Shape(80, 0, BLUE, frames=range(2, 4))], 6)
    options = dict(background=True, objects=True, smoothing=0, fps=10)
    results = list(label_video(predictor, pixels, ['face'], **options))
    assert (owners[2] == 0).any() and not any(result.objects for result in results)
    for result, own in zip(results, owners, strict=True):
        assert result.mask('face')[own == 0].all()
