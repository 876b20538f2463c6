"""Masks as COCO's ``segmentation`` field holds them."""

import numpy as np
from pycocotools import mask as coco_mask

from hyro_mmseg.formats import shapes
from hyro_mmseg.formats.export import Size


def encode_mask(mask: np.ndarray) -> dict:
    """Compress a bool ``(H, W)`` to runs, as JSON values."""
    runs = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {'size': list(mask.shape), 'counts': runs['counts'].decode()}


def decode_mask(segmentation: list | dict, size: Size) -> np.ndarray:
    """Draw polygons or runs as a bool mask of that size."""
    if isinstance(segmentation, list):
        return shapes.fill([shapes.points_of(polygon) for polygon in segmentation], size)
    if tuple(segmentation['size']) != size:
        raise ValueError(f'its mask has the size {segmentation["size"]}, and its image {[*size]}')
    if isinstance(counts := segmentation['counts'], list):
        return shapes.from_runs(counts, size[::-1]).T
    mask = coco_mask.decode(segmentation)
    if coco_mask.area(segmentation) != mask.sum():  # pycocotools leaves the rest unset.
        raise ValueError('its runs do not fill the image')
    return mask.astype(bool)
