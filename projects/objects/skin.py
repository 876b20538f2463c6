"""Training the network that finds bare skin. No data set labels that, so a model's labels do.

A pixel is skin if it lies in a true person, the model calls it a bare part of the body, and its
colour allows that. It is not skin if it lies outside every person, deep in what the model calls
clothes, or in a product, or if its colour rules skin out. The other pixels are left out.
"""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save
from scipy import ndimage
from torch import Tensor, nn
from tqdm import tqdm

from hyro_mmseg import IGNORE_INDEX, Predictor
from hyro_mmseg.inference.objects.skin import cell_features
from hyro_mmseg.inference.objects.views import input_size, to_grid
from hyro_mmseg.inference.objects.windows import Window
from hyro_mmseg.utils import atomic
from projects.objects.data import Folder, Split
from projects.objects.products import read_products

_BARE = ('face', 'hand', 'bare arm', 'bare leg')
_COVERED = ('hair', 'shirt', 'jacket', 'trousers', 'dress', 'hat', 'bag')
_WORDS = (*_BARE, *_COVERED, 'shoes')  # The model takes a bare foot for a shoe too.
_LEAST_PEOPLE = 0.04  # of a photo
_CELLS = 300  # of each kind, from one photo
_WIDTH, _EPOCHS, _BATCH, _RATE, _DECAY, _DROPOUT = 64, 6, 512, 3e-3, 1.0, 0.3

Cells = tuple[np.ndarray, np.ndarray, list[np.ndarray]]
"""A picture, its mask of skin, and a mask for each kind of pixel that is not skin."""


def fit_skin(predictor: Predictor, root: Path, out: Path) -> None:
    """Train on the features of a predictor's SAM, and write the network to ``out``."""
    random, rows, targets = np.random.default_rng(0), [], []
    for pixels, skin, others in chain(_people(predictor, root), _products(predictor, root)):
        size = input_size((slice(0, pixels.shape[0]), slice(0, pixels.shape[1])))
        features = cell_features(predictor.sam.encode(pixels, size))
        for mask in (skin, skin, *others):
            cells = random.permutation(np.flatnonzero(to_grid(mask, features.shape[:2])))[:_CELLS]
            rows.append(features.flatten(0, 1)[cells])
            targets += [mask is skin] * len(cells)
    weights = train(torch.cat(rows), torch.tensor(targets).float())
    with atomic.writing(out) as draft:
        draft.write_bytes(save({**weights, 'sam': predictor.sam.signature}))
    print(
        f'Trained on {len(targets):,} cells, of which {sum(targets):,} are skin, and wrote {out}.'
    )


def train(inputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """Fit the network, and return its weights. The first layer also standardises the features."""
    torch.manual_seed(0)
    mean, std, steps = inputs.mean(0), inputs.std(0), _EPOCHS * len(inputs) // _BATCH
    hidden, output = nn.Linear(inputs.shape[1], _WIDTH), nn.Linear(_WIDTH, 1)
    network = nn.Sequential(nn.Dropout(_DROPOUT), hidden, nn.ReLU(), output)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _RATE, steps)
    for batch in torch.randint(len(inputs), (steps, _BATCH)):
        optimizer.zero_grad()
        logits = network((inputs[batch] - mean) / std)[:, 0]
        F.binary_cross_entropy_with_logits(logits, targets[batch]).backward()
        optimizer.step()
        schedule.step()
    network.requires_grad_(False)
    return {
        'hidden': hidden.weight / std,
        'hidden_bias': hidden.bias - hidden.weight @ (mean / std),
        'output': output.weight,
        'output_bias': output.bias,
    }


def label_skin(pixels: np.ndarray, words: np.ndarray, truth: np.ndarray) -> Cells:
    """Label a picture by the model's ``words``, and by a ``truth`` in which people are 0."""
    is_likely, is_ruled_out = _by_colour(pixels)
    person, is_known = truth == 0, truth != IGNORE_INDEX
    skin = person & (words < len(_BARE)) & is_likely
    is_covered = np.isin(words, [_WORDS.index(word) for word in _COVERED])
    other = person & ndimage.binary_erosion(is_covered, iterations=6)
    other |= is_known & ~ndimage.binary_dilation(person, iterations=2)
    other |= is_known & is_ruled_out & (words != _WORDS.index('face'))  # Eyes stay in their face.
    beside = ndimage.binary_dilation(skin, iterations=8)
    return pixels, skin, [other & kind for kind in (person, is_likely, beside, other)]


def _by_colour(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pixels that have a usual colour of skin, light or dark, and those far from any."""
    lab = cv2.cvtColor(cv2.GaussianBlur(pixels, (0, 0), 0.7) / np.float32(255), cv2.COLOR_RGB2Lab)
    lightness, green_red, blue_yellow = lab.transpose(2, 0, 1)
    hue, chroma = np.degrees(np.arctan2(blue_yellow, green_red)), np.hypot(green_red, blue_yellow)
    is_likely = (hue > 15) & (hue < 78) & (chroma > 8) & (chroma < 48) & (lightness > 12)
    return is_likely, (hue < -10) | (hue > 100) | (chroma < 4) | (chroma > 60) | (lightness < 8)


def _people(predictor: Predictor, root: Path) -> Iterator[Cells]:
    """A window on the people of each photo, about as close as SAM's closer view."""
    random = np.random.default_rng(0)
    for pixels, truth in tqdm(_photos_of_people(root), unit='photo', disable=None):
        if (truth == 0).mean() > _LEAST_PEOPLE:
            close = pixels[window := _window_on(truth == 0, random)].copy()
            yield label_skin(close, predictor(close, _WORDS, background=True).labels, truth[window])


def _photos_of_people(root: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    parts = Folder(root / 'person-parts', 'train')
    yield from (parts.load(photo, ['head', 'torso', 'arm', 'leg'])[:2] for photo in parts.photos)
    for benchmark in ('voc20b', 'coco-panoptic'):
        split = Split(benchmark, 'train', str(root))
        person = split.vocabulary.names.index('person')
        yield from (split.load(pair).only([person])[:2] for pair in split.pairs)


def _window_on(mask: np.ndarray, random: np.random.Generator) -> Window:
    sides = random.uniform(0.45, 0.9) * min(mask.shape) * random.permutation([1.3, 0.87])
    sides = np.minimum(sides.astype(int), mask.shape)
    top, left = np.clip(random.choice(np.argwhere(mask)) - sides // 2, 0, mask.shape - sides)
    return slice(top, top + sides[0]), slice(left, left + sides[1])


def _products(predictor: Predictor, root: Path) -> Iterator[Cells]:
    """Leather, wood and cloth can have the colour of skin."""
    for _, _, (pixels, _, ids) in read_products(predictor, root, 'train'):
        product = ndimage.binary_erosion(ids > 0, iterations=3)
        alike = product & _by_colour(pixels)[0]
        yield pixels, np.zeros(ids.shape, bool), [product, alike, alike]
