"""Results as pictures that any viewer or editor opens."""

import re
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from hyro_mmseg import atomic
from hyro_mmseg.formats.writer import Writer, regions_of

if TYPE_CHECKING:
    from hyro_mmseg.apis.prediction import Prediction


class PaletteWriter(Writer):
    """``palette/STEM.png``: class indices with a palette, or RGB colours above 256 classes."""

    output = 'palette'

    def add(self, prediction: 'Prediction', stem: str, photo: str) -> None:
        palette = np.array(self.vocabulary.palette, np.uint8)
        if len(palette) > 256:
            picture = Image.fromarray(palette[prediction.labels])
        else:
            picture = Image.fromarray(prediction.labels.astype(np.uint8))
            picture.putpalette(palette.tobytes())
        with atomic.writing(self.path / f'{stem}.png') as draft:
            picture.save(draft)


class CutoutWriter(Writer):
    """``cutouts/STEM.INDEX-NAME.png`` for each class that a photo shows, clear elsewhere."""

    output = 'cutouts'

    def add(self, prediction: 'Prediction', stem: str, photo: str) -> None:
        for region in regions_of(prediction):
            word = re.sub(r'\W+', '_', region.name)[:24]  # A name must not become a path.
            with atomic.writing(self.path / f'{stem}.{region.id}-{word}.png') as draft:
                prediction.cutout(region.name).save(draft, compress_level=1)
