"""Loading through ``transformers``, from a folder or the hub. A cached model costs no request."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hyro_mmseg.errors import DownloadError, InputError, reason
from hyro_mmseg.hub import fetch, find_cached

# What the cache must hold for a load without requests: one file of each group.
MODEL_FILES = (['config.json'], ['model.safetensors', 'pytorch_model.bin'])


def local_folder(name: str, needed: Sequence[Sequence[str]]) -> Path | None:
    """The folder of that name, or the hub's cached copy if it has the ``needed`` files."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    files = [file for group in needed if (file := find_cached(str(name), group))]
    return files[0].parent if len(files) == len(needed) else None


def load_pretrained(loader: Any, name: str, remedy: str, needed: Sequence, **kwargs: Any) -> Any:
    """Call ``loader.from_pretrained``. ``remedy`` ends the message of any error."""
    folder = local_folder(name, needed)
    if folder is None:
        fetch(name, needed[0], remedy)  # Without a hub, this fails sooner and says why.
    try:
        with _quiet_transformers(keep_progress_bars=folder is None):
            return loader.from_pretrained(str(folder or name), trust_remote_code=False, **kwargs)
    except Exception as error:  # Each file format and HTTP client has errors of its own.
        if folder is None:
            raise DownloadError(f'Could not download {name} ({reason(error)}). {remedy}') from error
        raise InputError(f'Could not load {name} ({reason(error)}). {remedy}') from error


@contextmanager
def _quiet_transformers(keep_progress_bars: bool) -> Iterator[None]:
    """Hide its remarks on settings that we never use, such as SigLIP's special token ids."""
    from transformers.utils import logging

    verbosity, hide = logging.get_verbosity(), not keep_progress_bars
    hide = hide and logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if hide:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if hide:
            logging.enable_progress_bar()
