"""COCO JSON: polygons, run-length masks and panoptic segments. Roboflow exports it too."""

import json
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hyro_mmseg._prediction import Prediction
from hyro_mmseg.formats import shapes
from hyro_mmseg.formats._coco_masks import decode_mask, encode_mask
from hyro_mmseg.formats._regions import Region, regions_of
from hyro_mmseg.formats.export import Entry, Export, Shape, Size, reading, tidy
from hyro_mmseg.formats.writer import MAKER, Files, Listed, Writer
from hyro_mmseg.limits import check_image_size
from hyro_mmseg.vocabulary import Vocabulary

PANOPTIC = 'COCO panoptic'


class CocoWriter(Writer):
    """``annotations.json``, with a run-length mask for each object or whole class."""

    output = 'annotations.json'
    names_photos = True

    def describe(self, prediction: Prediction) -> dict:
        height, width = prediction.labels.shape
        annotations = [
            {**annotation_of(region), 'segmentation': encode_mask(region.mask)}
            for region in regions_of(prediction)
        ]
        size = {'height': height, 'width': width}
        return {'size': size, 'things': list(prediction.things), 'annotations': annotations}

    def write_listing(self, photos: Sequence[Listed], files: Files) -> None:
        listing = listing_of(photos, self.vocabulary)
        annotations = listing['annotations']
        for number, photo in enumerate(photos, 1):
            for annotation in photo.data['annotations']:
                annotations.append({'id': len(annotations) + 1, 'image_id': number, **annotation})
        files.write_text(self.path, json.dumps(listing))


def annotation_of(region: Region) -> dict:
    """The fields that an instance's annotation and a panoptic segment share."""
    left, top, right, bottom = region.box
    return {
        'category_id': region.label + 1,
        'bbox': [left, top, right - left, bottom - top],
        'area': region.area,
        'iscrowd': 0,
        'score': region.score,
        **({} if region.track_id is None else {'track_id': region.track_id}),
    }


def listing_of(photos: Sequence[Listed], vocabulary: Vocabulary) -> dict[str, Any]:
    """A COCO file with its images and categories, and no annotations yet."""
    things = {index for photo in photos for index in photo.data['things']}
    return {
        'info': {'description': f'Model-labelled by {MAKER}'},
        'licenses': [],
        'categories': [
            {'id': index + 1, 'name': name, 'supercategory': '', 'isthing': int(index in things)}
            for index, name in enumerate(vocabulary.names)
        ],
        'images': [
            {'id': number, 'file_name': photo.name, **photo.data['size']}
            for number, photo in enumerate(photos, 1)
        ],
        'annotations': [],
    }


def read(path: Path, data: Any) -> Export | None:
    if not (
        isinstance(data, dict) and 'annotations' in data and data.keys() & {'images', 'categories'}
    ):
        return None
    export = Export('COCO', path, ordered=False)
    with reading(path):
        annotations, images = list(data['annotations']), list(data['images'])
        categories = sorted(data['categories'], key=lambda category: category['id'])
        names = {category['id']: tidy(category['name']) for category in categories}
    entries = {}
    for number, image in enumerate(images, 1):
        with reading(f'{path}, image {number},'):
            if image['id'] in entries:
                raise ValueError(f'another image has the id {image["id"]} too')
            # Label Studio gives no size for a photo that it could not open.
            height, width = image.get('height'), image.get('width')
            size = (int(height), int(width)) if height and width else None
            entries[image['id']] = Entry(str(image['file_name']), size)
    for number, annotation in enumerate(annotations, 1):
        with reading(where := f'{path}, annotation {number},'):
            entry = _look_up(entries, annotation, 'image_id')
            if 'segments_info' in annotation:
                export.kind, export.complete = PANOPTIC, True
                picture = path.with_suffix('') / annotation['file_name']
                if not picture.is_file():  # The name may start with another machine's folders.
                    picture = path.with_suffix('') / picture.name
                for segment in annotation['segments_info']:
                    draw = partial(_draw_segment, picture, int(segment['id']))
                    entry.shapes.append(Shape(_look_up(names, segment, 'category_id'), draw, where))
            elif (mask := annotation.get('segmentation')) and any(mask):  # [[]] is no mask.
                name = _look_up(names, annotation, 'category_id')
                entry.shapes.append(Shape(name, partial(decode_mask, mask), where))
            else:
                export.notes['boxes without a mask, left unlabelled'] += 1
                left, top, width, height = annotation.get('bbox') or (0, 0, 0, 0)
                box = shapes.rectangle(left, top, left + width, top + height)
                entry.shapes.append(Shape(None, partial(shapes.fill, [box]), where))
    export.entries = list(entries.values())
    # Roboflow lists the project itself as category 0, which is the parent of all the others.
    parents = {category.get('supercategory') for category in categories if category['id']}
    used = {annotation.get('category_id') for annotation in annotations}
    if 0 not in used and parents == {names.get(0, '')}:
        names.pop(0, None)
    export.names = list(dict.fromkeys(names.values()))
    return export


@lru_cache(maxsize=1)
def _segments(picture: Path) -> np.ndarray:
    with Image.open(picture) as opened:
        check_image_size(*opened.size, picture)
        return segment_ids(np.asarray(opened.convert('RGB')))


def segment_ids(rgb: np.ndarray) -> np.ndarray:
    """The segment of each pixel of a panoptic PNG ``(H, W, 3)``, with 0 where unlabelled."""
    return rgb @ np.array([1, 1 << 8, 1 << 16], np.int32)


def _look_up(table: dict, item: dict, key: str) -> Any:
    if item[key] not in table:
        raise ValueError(f'its {key} {item[key]!r} is not listed')
    return table[item[key]]


def _draw_segment(picture: Path, segment: int, size: Size) -> np.ndarray:
    return _segments(picture) == segment
