"""The files of labelling tools. Each format's reader and writer share a module."""

from collections.abc import Iterable
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from hyro_mmseg.errors import InputError

if TYPE_CHECKING:
    from hyro_mmseg.io.formats.writer import Writer

FORMATS = {
    'coco': 'formats.coco:CocoWriter',
    'coco-panoptic': 'formats.coco:PanopticWriter',
    'cvat': 'formats.cvat:CvatWriter',
    'label-studio': 'formats.label_studio:LabelStudioWriter',
    'yolo': 'formats.yolo:YoloWriter',
    'yolo-boxes': 'formats.yolo:YoloBoxWriter',
    'palette': 'formats.pictures:PaletteWriter',
    'cutout': 'formats.pictures:CutoutWriter',
    'cutout-cropped': 'formats.pictures:CroppedCutoutWriter',
    'cutout-soft': 'formats.pictures:SoftCutoutWriter',
    'prores': 'formats.pictures:ProResWriter',
    'blur': 'formats.pictures:BlurWriter',
    'csv': 'formats.summary:SummaryWriter',
    'geotiff': 'rasters.maps:GeoTiffWriter',
    'geojson': 'rasters.maps:GeoJsonWriter',
}
"""The choices of ``--format``, each with its writer below ``io``, which is imported when used."""


@cache
def writer_class(name: str) -> type['Writer']:
    return resolve_name(f'hyro_mmseg.io.{FORMATS[name]}')


def takes_backdrop(name: str) -> bool:
    """Whether a name is that of a format whose cut-outs can be put on a backdrop."""
    return name in FORMATS and writer_class(name).takes_backdrop


def check_formats(formats: Iterable[str]) -> None:
    if unknown := [name for name in formats if name not in FORMATS]:
        raise InputError(f'{unknown[0]!r} is not a format. Choose from {", ".join(FORMATS)}.')
