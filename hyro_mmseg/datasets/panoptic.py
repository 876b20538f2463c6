"""COCO's panoptic labels: a PNG of segments for each photo, and one JSON of their classes."""

import json
from functools import lru_cache
from pathlib import Path

import numpy as np

from hyro_mmseg._photos import read_image
from hyro_mmseg.datasets.files import Mask
from hyro_mmseg.errors import InputError, reason
from hyro_mmseg.formats.coco import segment_ids


def read_panoptic_mask(path: str | Path) -> Mask:
    """Read category ids, with 0 where unlabelled. ``FOLDER.json`` describes ``FOLDER/*.png``."""
    path = Path(path)
    listing = path.parent.with_name(f'{path.parent.name}.json')
    categories = _categories_by_file(listing).get(path.name)
    if categories is None:
        raise InputError(f'{listing} has no annotation for {path.name}.')
    segments = segment_ids(read_image(path))
    used = np.unique(segments).tolist()
    if unknown := [segment for segment in used if segment and segment not in categories]:
        raise InputError(f'{path} has the segment {unknown[0]}, which {listing} does not list.')
    ids = np.array([categories.get(segment, 0) for segment in used], np.uint16)
    return Mask(ids[np.searchsorted(used, segments)])


@lru_cache(maxsize=2)
def _categories_by_file(listing: Path) -> dict[str, dict[int, int]]:
    try:
        return {
            entry['file_name']: {s['id']: s['category_id'] for s in entry['segments_info']}
            for entry in json.loads(listing.read_bytes())['annotations']
        }
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f'{listing} holds no panoptic annotations ({reason(error)}).') from error
