"""Label Studio's tasks, with brush masks and polygons."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from hyro_mmseg.io.formats import shapes
from hyro_mmseg.io.formats.export import Export, ExportEntry, Shape, Size
from hyro_mmseg.io.formats.segments import Segment, foreground_segments
from hyro_mmseg.io.formats.text import reading, tidy
from hyro_mmseg.io.formats.writer import (
    MAKER,
    Files,
    ListedPhoto,
    Writer,
    check_xml_text,
    copy_photo,
    hex_colours,
)
from hyro_mmseg.results.prediction import Prediction
from hyro_mmseg.vocabulary import Vocabulary

# A brush mask is RGBA, packed as bits. The header gives the number of values (32 bits), the bits
# in a value (5) and four widths for a run's length (4 each), all but the first less one.
_CHANNELS, _VALUE_BITS, _LENGTH_BITS = 4, 8, (3, 4, 8, 16)
_LOCAL_FILES = '/data/local-files/'
_PHOTOS = 'label-studio'
_ORIGINAL = 'original_photo'


class LabelStudioWriter(Writer):
    """``label-studio.json`` to import, the config ``label-studio.xml``, and the photos to show.

    Label Studio serves photos only from a folder below its document root, and a browser cannot
    show every format. So ``label-studio/`` holds each photo as an upright JPEG.
    """

    output = 'label-studio.json'
    companions = ('label-studio.xml',)
    subfolders = (_PHOTOS,)
    names_photos = needs_photos = copies_photos = True

    def __init__(self, folder: Path, vocabulary: Vocabulary) -> None:
        super().__init__(folder, vocabulary)
        check_xml_text(*vocabulary.names)

    def photo_paths(self, stem: str, source: Path | None) -> list[Path]:
        return [self.path.with_name(_PHOTOS) / f'{stem}.jpg']

    def write_photo(self, prediction: Prediction, stem: str, files: Files) -> None:
        copy_photo(prediction, self.path.with_name(_PHOTOS) / f'{stem}.jpg', files)

    def describe(self, prediction: Prediction) -> dict:
        results = [_result(segment) for segment in foreground_segments(prediction)]
        score = round(prediction.mean_confidence, 4)
        return {'model_version': MAKER, 'score': score, 'result': results}

    def write_listing(self, photos: Sequence[ListedPhoto], files: Files) -> None:
        tasks = []
        for photo in photos:
            shown = quote(f'{_PHOTOS}/{photo.stem}.jpg', errors='surrogateescape')
            task = {
                'data': {'image': f'{_LOCAL_FILES}?d={shown}'},
                # Both come back in an export, which has no other list of the classes.
                'meta': {'classes': self.vocabulary.names, _ORIGINAL: photo.name},
                'predictions': [photo.data],
            }
            tasks.append(json.dumps(task, separators=(',', ':')))
        files.write_text(self.path, '[' + ',\n'.join(tasks) + ']\n')
        view = Element('View')
        SubElement(view, 'Image', name='image', value='$image', zoom='true')
        labels = SubElement(view, 'BrushLabels', name='tag', toName='image')
        for name, colour in zip(self.vocabulary.names, hex_colours(self.vocabulary), strict=True):
            SubElement(labels, 'Label', value=name, background=colour)
        indent(view)
        files.write_text(self.path.with_suffix('.xml'), tostring(view, 'unicode') + '\n')


def _result(segment: Segment) -> dict:
    height, width = segment.shape
    return {
        'id': f'class{segment.label}' + ('' if segment.number is None else f'-{segment.number}'),
        'type': 'brushlabels',
        'from_name': 'tag',
        'to_name': 'image',
        'original_width': width,
        'original_height': height,
        'image_rotation': 0,
        'score': segment.score,
        'value': {'format': 'rle', 'rle': _pack(segment.mask), 'brushlabels': [segment.name]},
        **({} if segment.track_id is None else {'meta': {'text': [f'track {segment.track_id}']}}),
    }


def read(path: Path, data: Any) -> Export | None:
    """Read people's annotations. The predictions are read only if no task has any."""
    tasks = [data] if isinstance(data, dict) else data
    if not (
        isinstance(tasks, list) and tasks and isinstance(tasks[0], dict) and 'data' in tasks[0]
    ):
        return None
    export = Export('Label Studio', path)
    with reading(path):
        key = 'annotations' if any(task.get('annotations') for task in tasks) else 'predictions'
        listed = [tidy(name) for name in (tasks[0].get('meta') or {}).get('classes', ())]
    for number, task in enumerate(tasks, 1):
        with reading(where := f'{path}, task {task.get("id", number)},'):
            done = [
                a for a in task.get(key, ()) if isinstance(a, dict) and not a.get('was_cancelled')
            ]
            if not done:
                export.notes['tasks without an annotation, skipped'] += 1
                continue
            if key == 'predictions':
                export.notes["tasks read from a model's predictions, for lack of annotations"] += 1
            elif done[1:]:
                export.notes['tasks with several annotations, of which the last was read'] += 1
            export.entries.append(entry := ExportEntry(_photo_path(task)))
            _add_shapes(done[-1]['result'], entry, export, where)
    used = sorted(
        {str(shape.label) for entry in export.entries for shape in entry.shapes if shape.label}
    )
    export.names = list(dict.fromkeys([*listed, *used]))
    return export


def label_names(config: Element) -> list[str]:
    """The classes of a labelling config."""
    return list(dict.fromkeys(tidy(label.get('value')) for label in config.iter('Label')))


def _photo_path(task: dict) -> str:
    if name := (task.get('meta') or {}).get(_ORIGINAL):
        return str(name)
    written = task['data'].get('image') or next(iter(task['data'].values()), '')
    if '\\' in written and '?' not in written:  # It is a path, not an address.
        return written
    address = urlsplit(written)
    query = parse_qs(address.query, errors='surrogateescape')
    # A local file is named by `d`, and an upload behind a proxy by `filepath`.
    return (query.get('d') or query.get('filepath') or [unquote(address.path)])[0]


def _add_shapes(results: list[dict], entry: ExportEntry, export: Export, where: str) -> None:
    for result in results:
        value = result.get('value', {})
        names = next((names for key, names in value.items() if key.endswith('labels')), None)
        if names and 'rle' in value:
            entry.shapes.append(Shape(tidy(names[0]), partial(_unpack, bytes(value['rle'])), where))
        elif names and 'points' in value:
            draw = partial(_draw_polygon, shapes.as_points(value['points']))
            entry.shapes.append(Shape(tidy(names[0]), draw, where))
        elif names and value.keys() & {'height', 'radiusY'}:
            export.notes['boxes and ellipses, left unlabelled'] += 1
            # It lies beneath the masks, since one of them may be of the same thing.
            entry.shapes.insert(0, Shape(None, partial(_draw_box_or_ellipse, value), where))
        else:
            export.notes[f'results of the type {result.get("type")}, skipped'] += 1
            continue
        entry.size = int(result['original_height']), int(result['original_width'])


def _draw_box_or_ellipse(value: dict, size: Size) -> np.ndarray:
    x, y = value['x'], value['y']
    if 'radiusY' in value:
        percentages = shapes.ellipse(x, y, value['radiusX'], value['radiusY'])
    else:
        percentages = shapes.rectangle(x, y, x + value['width'], y + value['height'])
    scale = np.array(size[::-1]) / 100
    points = shapes.rotated(percentages * scale, value.get('rotation', 0), scale * (x, y))
    return shapes.fill([points], size)


def _draw_polygon(percentages: np.ndarray, size: Size) -> np.ndarray:
    return shapes.fill([percentages * size[::-1] / 100], size)


def _pack(mask: np.ndarray) -> list[int]:
    parts = [f'{_CHANNELS * mask.size:032b}{_VALUE_BITS - 1:05b}']
    parts += [f'{width - 1:04b}' for width in _LENGTH_BITS]
    longest = 2 ** _LENGTH_BITS[-1]
    for index, run in enumerate(shapes.to_runs(mask)):
        for left in range(_CHANNELS * run, 0, -longest):
            # 1: a value that repeats. 11: its length has the last of the four widths.
            parts.append(f'111{min(left, longest) - 1:016b}{255 * (index % 2):08b}')
    bits = np.frombuffer(''.join(parts).encode(), np.uint8) == ord('1')
    return np.packbits(bits).tolist()


def _unpack(packed: bytes, size: Size) -> np.ndarray:
    bits, position = f'{int.from_bytes(packed, "big"):0{8 * len(packed)}b}', 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        if position > len(bits):
            raise ValueError('its brush mask is cut short')
        return int(bits[position - count : position], 2)

    if (total := take(32)) != _CHANNELS * size[0] * size[1]:
        raise ValueError(f'its brush mask is not of {size[1]} x {size[0]} pixels')
    value_bits, length_bits = take(5) + 1, [take(4) + 1 for _ in _LENGTH_BITS]
    values, done = np.zeros(total, np.uint8), 0
    while done < total:
        repeats, length = take(1), take(length_bits[take(2)]) + 1
        run = take(value_bits) if repeats else [take(value_bits) for _ in range(length)]
        values[done : done + length] = run
        done += length
    alpha = values[_CHANNELS - 1 :: _CHANNELS].reshape(size)
    return alpha > alpha.max() // 2  # A brush's edge fades out.
