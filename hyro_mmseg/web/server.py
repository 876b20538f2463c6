"""Serving the page, which talks to no other host and serves no other file."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gradio as gr
from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hyro_mmseg.apis import Predictor
from hyro_mmseg.errors import InputError
from hyro_mmseg.web.page import CSS, build_page

MAX_UPLOAD = '25mb'
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"


@contextmanager
def serving(
    predictor: Predictor, host: str = '127.0.0.1', port: int | None = None
) -> Iterator[gr.Blocks]:
    """Serve the page from a thread, at its ``local_url``. Its files are removed afterwards."""
    with tempfile.TemporaryDirectory(prefix='hyro-') as name, _own_settings(name):
        page = build_page(predictor, Path(name).resolve())
        for block in page.blocks.values():
            _refuse_addresses(block)
        try:
            page.launch(
                server_name=host,
                server_port=port,
                share=False,
                quiet=True,
                prevent_thread_lock=True,
                max_file_size=MAX_UPLOAD,
                theme=gr.themes.Default(font=['system-ui', 'sans-serif'], font_mono=['monospace']),
                css=CSS,
                footer_links=['api'],
                app_kwargs={'middleware': [Middleware(_OwnHostOnly)]},
                **dict.fromkeys(
                    ('enable_monitoring', 'run_history', 'ssr_mode', 'mcp_server'), False
                ),
            )
        except OSError as error:
            raise InputError(
                f'Could not listen on {host}, port {port or 7860}. Try another --port or --host.'
            ) from error
        try:
            yield page
        finally:
            page.close(verbose=False)


@contextmanager
def _own_settings(folder: str) -> Iterator[None]:
    """Gradio serves every file in its cache, which by default all its apps share."""
    settings = {
        'GRADIO_TEMP_DIR': folder,
        'GRADIO_ANALYTICS_ENABLED': 'False',
        'GRADIO_ALLOWED_PATHS': '',
    }
    before = {key: os.environ[key] for key in settings if key in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for key in settings:
            os.environ.pop(key, None)
        os.environ.update(before)


def _refuse_addresses(block: Any) -> None:
    """Gradio would download any input that the API gives as a URL."""
    fetch = block.async_move_resource_to_block_cache

    async def fetch_local(source: str | Path | None) -> str | None:
        if '://' in str(source):
            raise gr.Error('Upload the photo. This server fetches nothing.', print_exception=False)
        return await fetch(source)

    block.async_move_resource_to_block_cache = fetch_local


class _OwnHostOnly:
    """Tell the browser to load nothing from other hosts, and relay no request to one."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message['type'] == 'http.response.start':
                MutableHeaders(scope=message).append('Content-Security-Policy', _POLICY)
            await send(message)

        refused = scope['type'] == 'http' and '://' in scope['path']
        app = PlainTextResponse('This server fetches nothing.', 403) if refused else self._app
        await app(scope, receive, send_with_policy)
