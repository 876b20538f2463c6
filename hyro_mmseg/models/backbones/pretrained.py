"""Loading towers and tokenizers through ``transformers``, from a hub name or a folder."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from hyro_mmseg import atomic
from hyro_mmseg.errors import DownloadError, InputError, first_few, reason
from hyro_mmseg.hub import fetch, find_cached
from hyro_mmseg.models.weights import hash_of, remember_hash

# What the cache must hold for a load without requests: one file of each group.
_TOWER_FILES = (['config.json'], ['model.safetensors', 'pytorch_model.bin'])
_TOKENIZER_FILES = (['tokenizer_config.json'], ['tokenizer.json', 'vocab.txt', 'spiece.model'])


def is_on_disk(name: str) -> bool:
    """Whether a model's weights can be loaded without a download."""
    return _local_folder(name, _TOWER_FILES) is not None


def load_tower(name: str, setting: str) -> Any:
    """Load a model in float32, frozen. ``setting`` is the backbone's argument that names it."""
    from transformers import AutoModel

    model, report = _load(AutoModel, name, setting, _TOWER_FILES, output_loading_info=True)
    if hasattr(model, 'pooler'):
        model.pooler = None  # We never use it, and many files leave it out.
    # transformers would fill any other gap with random values.
    if missing := sorted(set(report['missing_keys']) & set(model.state_dict())):
        raise InputError(f'{name} lacks weights: {first_few(missing)}.')
    model.to(torch.float32).requires_grad_(False)
    if (folder := _local_folder(name, _TOWER_FILES)) and not torch.is_inference_mode_enabled():
        _recall_hashes(model, folder)
    return model


def load_tokenizer(name: str, setting: str) -> Any:
    """Load a model's tokenizer. ``setting`` is the backbone's argument that names it."""
    from transformers import AutoTokenizer

    tokenizer = _load(AutoTokenizer, name, setting, _TOKENIZER_FILES)
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers makes one up.
        raise InputError(f'{name} has no tokenizer files. Copy them there with the weights.')
    return tokenizer


def _recall_hashes(model: Any, folder: Path) -> None:
    """Hash each weight once for these files, and not in every process.

    That would read all of SigLIP 2's text tower, 1.1 GB, where cached prompts need none of it.
    """
    from huggingface_hub import constants

    files = sorted(path.resolve() for path in folder.iterdir() if path.is_file())
    identity = (
        version('transformers'),
        [(str(f), f.stat().st_size, f.stat().st_ctime_ns) for f in files],
    )
    key = hashlib.sha256(repr(identity).encode()).hexdigest()
    note = Path(constants.HF_ASSETS_CACHE, 'hyro-mmseg', 'hashes', f'{key}.json')
    parameters = dict(model.named_parameters())
    try:
        stored = json.loads(note.read_bytes())
        hashes = {name: bytes.fromhex(stored[name]) for name in parameters}
    except (OSError, ValueError, KeyError, TypeError):
        hashes = {name: hash_of(parameter) for name, parameter in parameters.items()}
        with suppress(InputError):  # Without the note, the next process hashes them again.
            atomic.write_text(note, json.dumps({name: h.hex() for name, h in hashes.items()}))
    for name, parameter in parameters.items():
        remember_hash(parameter, hashes[name])


def _local_folder(name: str, needed: Sequence[Sequence[str]]) -> Path | None:
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    files = [file for group in needed if (file := find_cached(str(name), group))]
    return files[0].parent if len(files) == len(needed) else None


def _load(loader: Any, name: str, setting: str, needed: Sequence, **kwargs: Any) -> Any:
    remedy = f'To use a local copy, add --cfg-options model.backbone.{setting}=/path/to/folder.'
    folder = _local_folder(name, needed)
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
