"""Photos of products and other rare things, each with one word: what a shop would cut out.

``products.tsv`` is model-labelled. For a photo of ImageNet it has a ``word``, perhaps a word whose
thing is ``absent`` though OWL-ViT rates it highly, and the prompts from which SAM draws the word's
``objects``. A semicolon parts the objects, and a bar the pieces of one. A piece is a box, and then
any points on it (``+x,y``) or off it (``-x,y``), all in percent of the photo's sides.
"""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

from hyro_mmseg import Predictor
from hyro_mmseg.inference.encoding import EncodedPhoto
from hyro_mmseg.results.instance import Instance
from projects.objects.data import Example

_LABELS = Path(__file__).with_suffix('.tsv')
_SHEET = 480  # the side in pixels of a picture of copies
_CLOSE = 0.9  # the IoU of a cut-out that is nearly right


class Product(NamedTuple):
    word: str
    absent: str
    example: Example


def product_rows(split: str) -> list[dict[str, str]]:
    with _LABELS.open(encoding='utf-8') as file:
        return [row for row in csv.DictReader(file, delimiter='\t') if row['split'] == split]


def read_products(
    predictor: Predictor, root: Path, split: str, every: int = 1
) -> Iterator[Product]:
    """Give each photo of a split, in which the word's objects have the class 0."""
    for row in tqdm(product_rows(split)[::every], unit='photo', disable=None):
        with Image.open(root / 'unlabelled' / 'imagenet' / f'{row["photo"]}.jpg') as photo:
            pixels = np.array(photo.convert('RGB'))
        ids = draw_objects(predictor, pixels, row['objects'])
        yield Product(row['word'], row['absent'], Example(pixels, np.where(ids, 0, 1), ids))


def draw_objects(predictor: Predictor, pixels: np.ndarray, prompts: str) -> np.ndarray:
    """Give each pixel the number of its object, or 0."""
    ids, scale = np.zeros(pixels.shape[:2], int), np.array(pixels.shape[1::-1]) / 100
    for number, pieces in enumerate(prompts.split(';'), 1):
        for words in map(str.split, pieces.split('|')):
            box = np.array(words[:4], float) * np.tile(scale, 2)
            on, off = (
                np.array([word[1:].split(',') for word in words if word[0] == sign], float)
                for sign in '+-'
            )
            points = on.reshape(-1, 2) * scale, off.reshape(-1, 2) * scale
            ids[predictor.select(pixels, *points, box.tolist()).mask] = number
    return ids


def laid_out(thing: Example, others: Sequence[Example], random: np.random.Generator) -> Example:
    """Put copies of a photo's one object on a plain ground, among other photos' objects.

    Few of the photos show a rare thing several times, and yet people count screws.
    """
    across = int(random.integers(2, 4))
    cell, places = _SHEET // across, random.permutation(across**2)
    copies = [thing] * int(random.integers(2, across**2 - len(others) + 1))
    ground = random.integers(-40, 1, 3) + random.choice([120, 255])
    sheet = Image.new('RGB', (_SHEET, _SHEET), tuple(ground.tolist()))
    ids = Image.new('L', sheet.size)
    for number, (one, place) in enumerate(zip([*copies, *others], places, strict=False), 1):
        cutout = Image.fromarray(np.dstack([one.pixels, np.uint8(255 * (one.ids > 0))]))
        cutout = cutout.rotate(random.normal(0, 20), Image.Resampling.BICUBIC, expand=True)
        side = int(cell * random.uniform(0.7, 1))
        cutout = ImageOps.contain(cutout.crop(cutout.getbbox()), (side, side))
        corner = np.multiply(divmod(place, across), cell) + (cell - np.array(cutout.size)) // 2
        sheet.paste(cutout, corner.tolist(), cutout)
        if one is thing:
            ids.paste(number, corner.tolist(), Image.fromarray(np.array(cutout)[..., 3] > 127))
    return Example(np.array(sheet), np.where(np.array(ids), 0, 1), np.array(ids, int))


def cutouts(predictor: Predictor, root: Path, split: str, every: int) -> dict[str, float]:
    """Ask for each photo's word, and compare all its objects together with the true ones."""

    def find(photo: EncodedPhoto, word: str) -> Sequence[Instance]:
        return predictor(photo, [word], background=True, objects=[word]).objects or []

    ious, is_counted, false_finds = [], [], []
    for word, absent, (pixels, _, ids) in read_products(predictor, root, split, every):
        objects = find(photo := predictor.encode(pixels), word)
        found = np.any([np.zeros(ids.shape, bool), *(one.mask for one in objects)], axis=0)
        ious.append((found & (ids > 0)).sum() / (found | (ids > 0)).sum())
        is_counted.append(len(objects) == ids.max())
        if absent:
            false_finds.append(bool(find(photo, absent)))
    return {
        'photos': len(ious),
        'mean IoU': 100 * float(np.mean(ious)),
        f'photos with an IoU over {_CLOSE}': np.greater(ious, _CLOSE).sum(),
        'photos with the right count': sum(is_counted),
        f'found, of {len(false_finds)} absent things': sum(false_finds),
    }
