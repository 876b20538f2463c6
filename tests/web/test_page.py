"""The page, in headless Chromium and through its HTTP API, on a server of our own."""

import json
import shutil
import urllib.request
from unittest import mock
from urllib.error import HTTPError

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from hyro_mmseg import Predictor
from tests.helpers import examples_in, noise_photo, read_ids

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)


@pytest.fixture(scope='module')
def predictor(tiny_default):
    return Predictor(tiny_default)


@pytest.fixture(scope='module')
def url(predictor):
    from hyro_mmseg.web.server import serving

    with serving(predictor) as page:
        yield page.local_url


@pytest.fixture(scope='module')
def visit(url):
    """Opens the page as a new visitor. No request may go to another host."""
    names = ('chromium', 'chromium-browser', 'google-chrome')
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip('There is no Chromium on PATH.')
    elsewhere = []

    def check(route):
        if route.request.url.startswith(url):
            return route.continue_()
        elsewhere.append(route.request.url)
        return route.abort()

    def open_page():
        page = browser.new_context().new_page()
        page.route(lambda address: not address.startswith(url), check)
        page.goto(url)
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield open_page
    assert not elsewhere


def upload(page, path):
    page.locator('#photo input[type=file]').set_input_files(path)


def ask(page, words):
    page.get_by_label('Words').fill(words)
    page.get_by_role('button', name='Label', exact=True).click()


def photo_in(folder, height):
    folder.mkdir(exist_ok=True)
    Image.fromarray(noise_photo(height, seed=height)).save(folder / 'a.png')
    return folder / 'a.png'


def label_map_of(page):
    with page.expect_download() as download:
        page.locator('#downloads a[download="a.labels.png"]').click()
    return read_ids(download.value.path())


def test_upload_words_other_words_and_download(visit, predictor, tmp_path):
    page, photo = visit(), photo_in(tmp_path, 40)
    with mock.patch.object(predictor, 'encode', wraps=predictor.encode) as encode:
        upload(page, photo)
        expect(page.locator('#legend')).to_contain_text('Type one or more words')
        ask(page, 'cat, dog')
        expect(page.locator('#legend li')).to_have_count(3)
        expect(page.locator('#result img')).to_be_visible()
        ask(page, '<b>x</b>, sky, tree')
        expect(page.locator('#legend')).to_contain_text('<b>x</b>')
    assert encode.call_count == 1 and not page.locator('#legend b').count()
    expected = predictor(photo, ['<b>x</b>', 'sky', 'tree'], background=True)
    np.testing.assert_array_equal(label_map_of(page), expected.labels)


def test_bad_uploads_get_a_plain_message(visit, tmp_path):
    page = visit()
    ask(page, 'cat')
    expect(page.locator('#legend')).to_have_text('Add a photo first.')
    (tmp_path / 'huge.jpg').write_bytes(bytes(26 * 2**20))
    upload(page, tmp_path / 'huge.jpg')
    expect(page.get_by_text('exceed the maximum allowed size').first).to_be_visible()
    (tmp_path / 'text.jpg').write_text('no photo')
    ask(page := visit(), 'cat')
    upload(page, tmp_path / 'text.jpg')
    expect(page.locator('#legend')).to_have_text('text.jpg cannot be read as a photo.')


def test_two_visitors_each_get_their_own_photo(visit, tmp_path):
    pages = {height: visit() for height in (45, 60)}
    for page in pages.values():
        page.get_by_label('Words').fill('cat, dog')
    for height, page in pages.items():
        upload(page, photo_in(tmp_path / str(height), height))
    assert {height: len(label_map_of(page)) for height, page in pages.items()} == {45: 45, 60: 60}


def test_the_documented_api_call(url, predictor, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(noise_photo()).save('street.jpg')
    (example,) = examples_in('serve.md')
    exec(example.replace('http://127.0.0.1:7860', url), results := {})
    expected = predictor('street.jpg', ['road', 'car'], background=True)
    assert results['summary'] == {'shares': pytest.approx(expected.areas)}


def test_it_serves_no_other_file_and_fetches_nothing(url, tmp_path):
    assert url.startswith('http://127.0.0.1:')
    photo = photo_in(tmp_path, 40)
    for target in (photo, 'README.md', f'{url}config'):
        with pytest.raises(HTTPError, match='403'):
            urllib.request.urlopen(f'{url}gradio_api/file={target}')
    for file in (
        {'path': f'{url}config', 'meta': {'_type': 'gradio.FileData'}},
        {'path': str(photo), 'meta': {'_type': 'gradio.FileData'}},
        {'path': str(photo)},
    ):
        body = json.dumps({'data': [file, 'cat', True, 0, True]}).encode()
        call = urllib.request.Request(
            f'{url}gradio_api/call/segment', body, {'Content-Type': 'application/json'}
        )
        with mock.patch('gradio.processing_utils.async_ssrf_protected_download') as download:
            event = json.load(urllib.request.urlopen(call))['event_id']
            reply = urllib.request.urlopen(f'{call.full_url}/{event}').read()
        assert b'event: error' in reply and not download.called
