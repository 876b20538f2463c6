"""Remembering the benchmarks that have been scored, so that a restart does not redo them."""

import hashlib
import json
import pickle
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hyro_mmseg import atomic
from hyro_mmseg.models.weights import digest_of
from hyro_mmseg.vocabulary import Vocabulary


class FinishedScores:
    """A JSON file of results by benchmark, each with a key made of all that it depends on."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            entries = json.loads(path.read_text(encoding='utf-8'))
        except (OSError, ValueError):
            entries = {}  # Then everything is scored again.
        self._entries = entries if isinstance(entries, dict) else {}

    def get(self, name: str, key: str) -> dict | None:
        entry = self._entries.get(name)
        return entry.get('result') if isinstance(entry, dict) and entry.get('key') == key else None

    def put(self, name: str, key: str, result: Mapping) -> None:
        self._entries[name] = {'key': key, 'result': result}
        atomic.write_text(self.path, json.dumps(self._entries, default=float))


def key_of(*parts: object) -> str:
    text = json.dumps(parts, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()


def model_key(model: nn.Module) -> str:
    """Of the weights, the device, and the code of this package and of the model's classes."""
    tensors = {k: v for k, v in model.state_dict().items() if isinstance(v, Tensor)}
    modules = {sys.modules.get(type(part).__module__) for part in model.modules()}
    files = {Path(file) for module in modules if (file := getattr(module, '__file__', None))}
    files.update(Path(__file__).parents[1].rglob('*.py'))
    return key_of(
        {name: (digest_of([tensor]), tensor.device.type) for name, tensor in tensors.items()},
        sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in files if file.is_file()),
        torch.__version__,
    )


def data_key(dataset: Any) -> str:
    """Of each file's path, size and time of change, and of the classes and the ids' meanings."""
    infos = [dataset.get_data_info(index) for index in range(len(dataset))]
    paths = [info[key] for info in infos for key in ('img_path', 'seg_map_path') if info.get(key)]
    vocabularies = (Vocabulary.of(info['vocabulary']) for info in infos if 'vocabulary' in info)
    codings = dict.fromkeys(info.get('label_coding') for info in infos)
    return key_of(
        files_key(map(Path, paths)),
        list(dict.fromkeys(vocabularies)),
        hashlib.sha256(pickle.dumps(list(codings))).hexdigest(),
    )


def files_key(paths: Iterable[Path]) -> str:
    stats = {str(path.absolute()): path.stat() for path in paths if path.is_file()}
    return key_of([(path, stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()])
