"""``STEM.objects.json``, which holds the objects of one label map as COCO's run-length masks."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from hyro_mmseg.errors import InputError, reason
from hyro_mmseg.io.formats.coco import decode_mask, encode_mask
from hyro_mmseg.results.editing import with_objects
from hyro_mmseg.results.instance import Instance
from hyro_mmseg.results.prediction import Prediction

OBJECTS_SUFFIX = '.objects.json'


def objects_text(prediction: Prediction) -> str:
    """The file's content. Its ``thing_pixels`` later tell what a correction has painted in."""
    objects = [
        {
            'label': one.label,
            'score': float(one.score),
            'track_id': one.track_id,
            'segmentation': encode_mask(one.mask),
        }
        for one in prediction.objects or ()
    ]
    pixels = encode_mask(np.isin(prediction.labels, prediction.things))
    return json.dumps({'things': prediction.things, 'objects': objects, 'thing_pixels': pixels})


def with_stored_objects(prediction: Prediction, path: Path) -> Prediction:
    """Add the objects of a file, and make them follow the label map."""
    shape = prediction.labels.shape

    def read(one: dict) -> Instance:
        found = Instance.from_mask(decode_mask(one['segmentation'], shape), '')
        return replace(found, score=float(one['score']), track_id=one['track_id'])

    try:
        content = json.loads(path.read_bytes())
        things, was_thing = tuple(content['things']), decode_mask(content['thing_pixels'], shape)
        return with_objects(prediction, map(read, content['objects']), things, was_thing)
    except (ValueError, KeyError, TypeError, IndexError, OSError) as error:
        raise InputError(f'{path} is damaged: {reason(error)}.') from error
