"""The page in headless Chromium, on a server of our own."""

import shutil
import zipfile
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pytest
import yaml
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from hyro_mmseg.app.server import listen, serving
from hyro_mmseg.io.output.folder import OutputFolder
from tests.app.helpers import (
    HEIGHT,
    OLD_SET,
    SQUARE,
    WHOLE,
    WIDTH,
    Tab,
    box,
    corners,
    names_in,
    names_on_disk,
    open_visitors,
)

pytestmark = pytest.mark.slow
_WAIT = 60_000  # milliseconds, for a machine that is busy with other work
expect.set_options(timeout=_WAIT)

DESK = dict(viewport=dict(width=1280, height=720))
PHONE = dict(viewport=dict(width=390, height=760), has_touch=True, is_mobile=True)


@pytest.fixture(scope='module')
def browser():
    names = ('chromium', 'chromium-browser', 'google-chrome')
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip('There is no Chromium on PATH.')
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def out(tmp_path):
    return tmp_path / 'out'


@pytest.fixture
def visit(browser, predictor, photos, out):
    """Opens a tab, on one server. No request may go to another host, and no script may fail."""
    faults, addresses = [], []

    def refuse(route):
        faults.append(route.request.url)
        route.abort()

    def open_page(device=DESK, words='cat, grass', folder=photos):
        if not addresses:
            visitors = open_visitors(predictor, out, folder)
            if words:
                Tab.of(visitors).label(words)
                while visitors.owner.workspace.draft_next():
                    pass
            listener = stack.enter_context(listen('127.0.0.1', 0))
            addresses.append(stack.enter_context(serving(visitors, listener, '127.0.0.1')))
        page = stack.enter_context(browser.new_context(**device)).new_page()
        page.set_default_timeout(_WAIT)
        page.route(lambda address: not address.startswith(addresses[0]), refuse)
        page.on('pageerror', lambda error: faults.append(error))
        page.goto(addresses[0])
        expect(page.locator('#name' if folder else '#examples')).not_to_be_empty()
        settle(page)
        return page

    with ExitStack() as stack:
        yield open_page
    assert not faults


def settle(page):
    expect(page.locator('#busy')).to_be_empty()
    expect(page.locator('#picture')).not_to_have_attribute('aria-busy', 'true')


def button(page, name):
    return page.get_by_role('button', name=name, exact=True)


def press(page, name):
    button(page, name).click()
    settle(page)


def stem_on(page):
    return page.locator('#name').inner_text().removesuffix('.png')


def drag(page, points, offsets=()):
    """Move the mouse or a finger through pixels of the photo, and on by pixels of the screen."""
    page.locator('#picture').scroll_into_view_if_needed()
    frame = page.locator('#picture').bounding_box()
    path = [
        (
            frame['x'] + (x + 0.5) / WIDTH * frame['width'],
            frame['y'] + (y + 0.5) / HEIGHT * frame['height'],
        )
        for x, y in points
    ]
    path += [(path[-1][0] + right, path[-1][1] + down) for right, down in offsets]
    if page.viewport_size == PHONE['viewport']:
        screen = page.context.new_cdp_session(page)
        for index, (x, y) in enumerate(path):
            event = dict(type='touchMove' if index else 'touchStart', touchPoints=[dict(x=x, y=y)])
            screen.send('Input.dispatchTouchEvent', event)
            page.evaluate('new Promise(requestAnimationFrame)')
        screen.send('Input.dispatchTouchEvent', dict(type='touchEnd', touchPoints=[]))
        page.evaluate('new Promise(requestAnimationFrame)')
    else:
        for index, place in enumerate(path):
            page.mouse.move(*place)
            if not index:
                page.mouse.down()
        page.mouse.up()


def paint(page, name, points, offsets=()):
    page.get_by_role('radio', name=name, exact=True).check()
    drag(page, points, offsets)
    settle(page)


def download(page, **choices):
    for label, choice in choices.items():
        page.locator(f'#export [name={label}]').select_option(choice)
    with page.expect_download() as started:
        button(page, 'Download').click()
    return started.value.suggested_filename, zipfile.ZipFile(started.value.path())


def hold(page, address):
    """Keep the next request to an address waiting. Gives a function that lets it go."""
    held = []
    page.route(address, lambda route: held.append(route), times=1)

    def release():
        while not held:
            page.wait_for_timeout(10)
        held[0].continue_()

    return release


@pytest.mark.parametrize('device', [DESK, PHONE], ids=['desk', 'phone'])
def test_the_loop_from_a_folder_of_photos_to_yolo(visit, device, out, monkeypatch):
    monkeypatch.setattr('hyro_mmseg.app.tuning.TUNING_STEPS', 100)
    page = visit(device, words='')
    page.get_by_label('Words', exact=True).fill('cat, grass')
    press(page, 'Label')
    expect(page.locator('#list small')).to_contain_text(['confident'] * 3)
    for part in ('#labels', '#tools', '#tick', '#classes li >> nth=0'):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
    assert page.evaluate('document.documentElement.scrollWidth') == device['viewport']['width']

    page.goto(page.url.partition('#')[0])
    entries = OutputFolder(out).entries()
    order = [one.stem for one in sorted(entries, key=lambda one: one.record.confidence)]
    truth = np.where(box(*SQUARE), 'cat', 'background')
    for stem in order[:2]:
        expect(page.locator('#name')).to_have_text(f'{stem}.png')
        settle(page)
        paint(page, 'background', corners(*WHOLE)[::-1])
        paint(page, 'cat', [(30, 30)])
        expect(page.locator('#saved')).to_have_text('Corrected and saved')
        np.testing.assert_array_equal(names_on_disk(out, stem), truth)
        press(page, 'Undo')
        assert (names_on_disk(out, stem) == 'background').all()
        press(page, 'Redo')
        page.keyboard.press('ArrowRight') if device is DESK else press(page, 'Next photo')
    expect(page.locator('#name')).to_have_text(f'{order[2]}.png')

    press(page, 'Rename cat')
    page.get_by_label('A new name for').fill('<b>kitten')
    page.keyboard.press('Enter')
    expect(page.get_by_label('Words', exact=True)).to_have_value('<b>kitten, grass')
    truth = np.where(box(*SQUARE), '<b>kitten', 'background')

    before, share = names_on_disk(out, order[2]), page.locator('#classes output').first
    earlier = share.inner_text()
    press(page, 'Tune on 2 photos')
    expect(page.locator('#tuning')).to_contain_text('Tuned on 2 photos')
    expect(share).not_to_have_text(earlier)
    settle(page)
    assert (names_on_disk(out, order[2]) == truth).mean() > (before == truth).mean()
    press(page, 'Looks right')
    expect(page.locator('#count')).to_have_text('3 of 3 photos done')

    name, archive = download(page, format='yolo')
    assert name == 'out-corrected-yolo.zip'
    files = {name.rpartition('/')[2]: archive.read(name) for name in archive.namelist()}
    assert list(yaml.safe_load(files['data.yaml'])['names'].values()) == ['<b>kitten', 'grass']
    assert {'a.txt', 'b.txt', 'c.txt'} < set(files)
    label, *polygon = files[f'{order[0]}.txt'].splitlines()[0].split()
    points = np.float32(polygon).reshape(-1, 2) * (WIDTH, HEIGHT)
    assert label == b'0'
    np.testing.assert_allclose([*points.min(0), *points.max(0)], SQUARE, atol=1)


def test_a_slip_is_a_click_and_a_mere_line_is_nothing(visit, out):
    page = visit()
    stem = stem_on(page)
    paint(page, 'grass', corners(*WHOLE))
    paint(page, 'cat', [(60, 10), (75, 30), (90, 50)])
    assert (names_on_disk(out, stem) == 'grass').all()
    for slip in ([(5, 0), (11, 0)], [(8, 0), (8, 8)], [(10, 1), (25, 0)]):
        paint(page, 'cat', [(30, 30)], slip)
        (cat,) = OutputFolder(out).read(stem).objects
        assert cat.box == SQUARE


def test_on_a_phone_an_outline_may_start_downwards(visit, out):
    page = visit(PHONE)
    paint(page, 'grass', corners(*WHOLE))
    paint(page, 'cat', [(60, 10), (60, 20), (60, 35), (60, 49), (79, 49), (79, 10)])
    np.testing.assert_array_equal(names_on_disk(out, stem_on(page)) == 'cat', box(60, 10, 80, 50))


def test_typing_and_clicking_while_a_photo_loads(visit, out):
    page = visit()
    words = page.get_by_label('Words', exact=True)
    release = hold(page, '**/open?*')
    button(page, 'Next photo').click()
    words.fill('sky, dog')
    drag(page, [(30, 30)])
    release()
    settle(page)
    page.wait_for_event('response', lambda response: '/state' in response.url)
    expect(words).to_have_value('sky, dog')
    assert not any(entry.checked for entry in OutputFolder(out).entries())

    press(page, 'Next photo')
    expect(page.locator('#classes bdi')).to_have_text(['sky', 'dog', 'background'])


def test_a_tick_shows_only_once_it_is_saved(visit, out):
    page = visit()
    page.route('**/tick?*', lambda route: route.abort(), times=1)
    press(page, 'Looks right')
    expect(page.get_by_role('alert')).to_contain_text('not saved')
    expect(page.locator('#tick')).to_have_attribute('aria-pressed', 'false')

    first = stem_on(page)
    page.keyboard.press('Enter')
    expect(page.locator('#name')).not_to_have_text(f'{first}.png')
    assert [entry.stem for entry in OutputFolder(out).entries() if entry.ticked] == [first]


def test_two_tabs_show_and_download_the_same(visit):
    first, second = visit(), visit()
    paint(first, 'cat', corners(*WHOLE))
    expect(second.locator('#classes output').first).to_have_text('100.0%')
    name, archive = download(second)
    assert name == 'corrected.zip'
    assert (names_in(archive, stem_on(second)) == 'cat').all()


def test_controls_have_labels_and_keep_the_focus(visit):
    page = visit()
    paint(page, 'cat', corners(*SQUARE))
    page.keyboard.press('Tab')
    for control in (button(page, 'Undo'), button(page, 'Redo'), button(page, 'Next photo')):
        control.press('Enter')
        settle(page)
        expect(control).to_be_focused()
    page.get_by_text('Settings').click()
    slider = page.get_by_role('slider', name='Background below a confidence of')
    slider.press('End')
    expect(page.locator('#classes output').last).to_have_text('100.0%')
    expect(slider).to_be_focused()


def test_an_example_then_uploads_on_a_phone(visit, photos, predictor):
    page = visit(PHONE, words='', folder=None)
    example = page.get_by_role('button', name='Example').nth(1)
    expect(example).to_be_in_viewport(ratio=1)
    example.click()
    expect(page.get_by_alt_text('The labels of example-chelsea.png')).to_be_visible()
    expect(page.get_by_label('Words', exact=True)).not_to_be_empty()

    (photos / 'text.jpg').write_text('no photo')
    page.locator('#photos [type=file]').set_input_files([photos / 'text.jpg', OLD_SET])
    expect(page.get_by_alt_text('The labels of a.png')).to_be_visible()
    expect(page.get_by_role('alert')).to_contain_text('text.jpg cannot be read')
    expect(page.get_by_role('alert')).to_be_in_viewport()
    expect(page.locator('#count')).to_have_text('2 of 2 photos done')

    with mock.patch.object(predictor, 'query', side_effect=RuntimeError):
        press(page, 'Label')
    expect(page.get_by_role('alert')).to_contain_text('That failed (RuntimeError)')


def test_of_2000_photos_only_those_in_view_are_fetched(visit, tmp_path):
    (folder := tmp_path / 'many').mkdir()
    for number in range(2000):
        Image.new('RGB', (4, 3), (*divmod(number, 256), 0)).save(folder / f'{number:04}.png')
    page = visit(words='', folder=folder)
    expect(page.locator('#count')).to_have_text('0 of 2,000 photos done')
    page.locator('#scroller').evaluate('(list) => { list.scrollTop = list.scrollHeight }')
    page.get_by_role('button', name='1999.png').click()
    expect(page.locator('#name')).to_have_text('1999.png')
    assert page.locator('#list button').count() < 20
    assert page.evaluate('performance.getEntriesByType("resource").length') < 200


def test_the_apis_page_shows_its_call(visit):
    page = visit()
    page.get_by_role('link', name='HTTP API').click()
    page.get_by_text('Label a photo').click()
    expect(page.get_by_text('curl http://127.0.0.1:7860/api/segment')).to_be_visible()


def test_find_more_makes_a_class_and_its_cut_out_lies_on_a_colour(visit, out):
    page = visit()
    page.keyboard.press('f')
    drag(page, [(28, 28)])
    expect(page.locator('#find-name')).to_have_value('item 1')
    page.locator('#find-name').fill('<b>tile')
    press(page, 'Find more like this')
    expect(page.locator('#words')).to_have_value('cat, grass, <b>tile')
    expect(page.locator('#shown span')).to_have_text('<b>tile: 1 example')
    assert names_on_disk(out, stem_on(page))[28, 28] == '<b>tile'

    drag(page, [(100, 50)])
    press(page, 'Not like this')
    expect(page.locator('#shown span')).to_have_text('<b>tile: 2 examples, 1 negative')
    press(page, 'Forget the last example of <b>tile')
    expect(page.locator('#shown span')).to_have_text('<b>tile: 1 example')

    page.locator('#on').select_option('colour')
    with page.expect_download() as download:
        press(page, 'Cut out <b>tile')
    with Image.open(download.value.path()) as picture:
        assert picture.convert('RGBA').getpixel((100, 50)) == (255, 255, 255, 255)
