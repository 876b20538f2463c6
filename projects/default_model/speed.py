"""A predictor's time and memory, on a photo that matplotlib ships."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import matplotlib
import numpy as np
import torch
from PIL import Image

from hyro_mmseg import Predictor
from hyro_mmseg.apis.benchmark import peak_bytes

_ROUNDS = 5


def one_photo(predictor: Predictor) -> dict[str, float]:
    """Median seconds for 640 x 480 pixels and 20 classes. The tasks take turns."""
    photo, vocabulary = _photo(640, 480), predictor.vocabulary('voc20')
    side = predictor.model.protocol.view_size
    view = torch.rand(1, 3, side, side, device=predictor.model.data_preprocessor.device)
    encoded, with_background = predictor.encode(photo), predictor.vocabulary('person', True)
    tasks: dict[str, Callable] = {
        'the image towers alone': lambda: predictor.model.backbone(view)[-1].cpu(),
        'a photo': lambda: predictor.predict(photo, vocabulary),
        'an encoded photo': lambda: predictor.predict(encoded, vocabulary),
        'an encoded photo, unrefined': lambda: predictor.predict(encoded, vocabulary, refine=False),
        'an encoded photo, one word and a background': lambda: predictor.predict(
            encoded, with_background
        ),
    }
    with torch.inference_mode():
        rounds = [[_seconds(task) for task in tasks.values()] for _ in range(_ROUNDS)]
    medians = map(statistics.median, zip(*rounds, strict=True))
    return {**{f'seconds for {n}': s for n, s in zip(tasks, medians, strict=True)}, **_memory()}


def names(predictor: Predictor) -> dict[str, float]:
    """Seconds to embed 847 names. A second run of this reads them from the cache."""
    return {'seconds for 847 names': _seconds(lambda: predictor.vocabulary('ade847'))}


def large_photo(predictor: Predictor) -> dict[str, float]:
    """100 megapixels with 150 classes in tiles of 2,500 pixels, with its files written."""
    with tempfile.TemporaryDirectory() as folder:
        photo = _photo(10_000, 10_000)
        seconds = _seconds(lambda: predictor(photo, 'ade150', tile=2500).save(Path(folder, 'a')))
    return {'seconds': seconds, **_memory()}


def _photo(width: int, height: int) -> np.ndarray:
    path = Path(matplotlib.get_data_path(), 'sample_data', 'grace_hopper.jpg')
    return np.array(Image.open(path).resize((width, height)))


def _seconds(task: Callable) -> float:
    start = time.perf_counter()
    task()
    return time.perf_counter() - start


def _memory() -> dict[str, float]:
    return {'peak GB of the process': peak_bytes(torch.device('cpu')) / 1e9}
