"""Writing COCO's panoptic format. ``coco`` reads it."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from hyro_mmseg._prediction import Prediction
from hyro_mmseg.formats._regions import Region, all_regions_of
from hyro_mmseg.formats.coco import annotation_of, listing_of
from hyro_mmseg.formats.writer import Files, Listed, Writer

_PICTURES = 'panoptic'
_ID_STEP = 0x9E3779  # An id is also a colour. This odd step gives distinct ones that look distinct.


class PanopticWriter(Writer):
    """``panoptic.json``, and ``panoptic/STEM.png`` with the id of each pixel's segment."""

    output = f'{_PICTURES}.json'
    subfolders = (_PICTURES,)
    names_photos = True

    def photo_paths(self, stem: str, source: Path | None) -> list[Path]:
        return [self.path.with_name(_PICTURES) / f'{stem}.png']

    def write_photo(self, prediction: Prediction, stem: str, files: Files) -> None:
        picture = np.zeros((*prediction.labels.shape, 3), np.uint8)
        for id_, region in _segments(prediction):
            picture[region.window][region.crop] = list(id_.to_bytes(3, 'little'))
        with files.writing(*self.photo_paths(stem, prediction.path)) as draft:
            Image.fromarray(picture).save(draft)

    def describe(self, prediction: Prediction) -> dict:
        height, width = prediction.labels.shape
        segments = [{'id': id_, **annotation_of(region)} for id_, region in _segments(prediction)]
        size = {'height': height, 'width': width}
        return {'size': size, 'things': list(prediction.things), 'segments': segments}

    def write_listing(self, photos: Sequence[Listed], files: Files) -> None:
        listing = listing_of(photos, self.vocabulary)
        things = {category['id'] for category in listing['categories'] if category['isthing']}
        for category, colour in zip(listing['categories'], self.vocabulary.palette, strict=True):
            category['color'] = colour
        for number, photo in enumerate(photos, 1):
            # A photo that was labelled without objects has all the things of a class as one crowd.
            crowds = things - {index + 1 for index in photo.data['things']}
            segments = [
                {**segment, 'iscrowd': int(segment['category_id'] in crowds)}
                for segment in photo.data['segments']
            ]
            listing['annotations'].append(
                {'image_id': number, 'file_name': f'{photo.stem}.png', 'segments_info': segments}
            )
        files.write_text(self.path, json.dumps(listing))


def _segments(prediction: Prediction) -> Iterator[tuple[int, Region]]:
    for number, region in enumerate(all_regions_of(prediction), 1):
        yield number * _ID_STEP % 2**24, region
