"""Released models by name, against a stand-in for the hub on the loopback interface."""

import io
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from huggingface_hub import constants

from hyro_mmseg import InputError
from hyro_mmseg.checkpoints import ModelFile, find_model
from hyro_mmseg.cli import main
from tests.helpers import log_of
from tests.parity.released import blank_state

pytestmark = pytest.mark.slow

FILES = {
    '/tmhoanggg/HyRo/resolve/main/model_base.pth': 'hyro_vit-b16',
    '/spaces/hamacojr/CAT-Seg-weights/resolve/main/model_base.pth': 'catseg_vit-b16',
}


@pytest.fixture
def requests(tmp_path, monkeypatch):
    """Serve ``FILES`` as the hub would, and yield the list of requests made."""
    seen = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.command, self.path))
            if self.path not in FILES:
                return self.send_error(404)
            body = io.BytesIO()
            torch.save({'model': blank_state(FILES[self.path])}, body)
            self.send_response(200)
            self.send_header('X-Repo-Commit', 'a' * 40)
            self.send_header('ETag', f'"{FILES[self.path]}"')
            self.send_header('Content-Length', str(body.tell()))
            self.end_headers()
            if self.command == 'GET':
                self.wfile.write(body.getvalue())

        do_HEAD = do_GET

    with HTTPServer(('127.0.0.1', 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f'http://127.0.0.1:{server.server_port}'
        for name, value in {
            'ENDPOINT': endpoint,
            'HUGGINGFACE_CO_URL_TEMPLATE': endpoint + '/{repo_id}/resolve/{revision}/{filename}',
            'HF_HUB_OFFLINE': False,
            'HF_HUB_CACHE': str(tmp_path / 'cache' / 'hub'),
        }.items():
            monkeypatch.setattr(constants, name, value)
        assets = 'huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE'
        monkeypatch.setattr(assets, str(tmp_path / 'cache' / 'assets'))
        yield seen
        server.shutdown()
    shutil.rmtree(tmp_path / 'cache')


@pytest.mark.parametrize(('name', 'title'), [('hyro-b16', 'HyRo'), ('catseg-b16', 'CAT-Seg')])
def test_a_name_is_downloaded_and_converted_once(requests, tmp_path, name, title):
    path = find_model(name)
    assert path.is_relative_to(tmp_path)
    assert sum(method == 'GET' and url in FILES for method, url in requests) == 1, requests
    file = ModelFile.read(path)
    assert file.published['title'] == f'{title} ViT-B/16'
    assert file.model['backbone']['pretrained'] is None

    written, _ = path.stat().st_mtime_ns, requests.clear()
    assert find_model(name).stat().st_mtime_ns == written and not requests


def test_the_table_quotes_the_published_row(requests, tmp_path, data_root):
    folders = ['--data-root', str(data_root), '--work-dir', str(tmp_path)]
    quick = ['--limit', '1', '--cfg-options', 'model.test_cfg.mode=whole']
    assert main(['test', 'hyro-b16', '--benchmarks', 'voc20', *folders, *quick]) == 0
    assert '| HyRo ViT-B/16, published (quoted) |   95.0 |' in log_of(tmp_path)
    assert 'Base weights: from the checkpoint' in log_of(tmp_path)


def test_a_failed_download_says_how_to_use_a_local_copy(requests):
    with pytest.raises(InputError, match=r'model_large\.pth.*404.*hyro convert model_large\.pth'):
        find_model('catseg-l14')
