"""Checking and completing the segmentor's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import MODELS

from hyro_mmseg.errors import InputError


def build_head(config: Mapping) -> Any:
    kind = MODELS.get(config['type']) if isinstance(config['type'], str) else config['type']
    if isinstance(kind, type) and issubclass(kind, BaseDecodeHead):
        raise InputError(
            f'{kind.__name__} has a fixed number of classes, so it cannot be asked for words. '
            'Use CATSegHead or CosineHead.'
        )
    return MODELS.build(config)


def known_settings(name: str, settings: Mapping | None, holder: type) -> dict:
    """``settings``, unless one is not a field of the dataclass ``holder``."""
    keys = [field.name for field in fields(holder)]
    if unknown := sorted(set(settings or ()) - set(keys)):
        raise InputError(f'model.{name} has no setting {unknown[0]!r}. It has {", ".join(keys)}.')
    return dict(settings or {})


def checked_templates(template: str | Sequence[str]) -> tuple[str, ...]:
    templates = (template,) if isinstance(template, str) else tuple(template)
    if templates == ('imagenet',):
        from open_clip import OPENAI_IMAGENET_TEMPLATES

        return tuple(fill('{}') for fill in OPENAI_IMAGENET_TEMPLATES)
    for one in templates or ['']:
        if '{}' not in one:
            raise InputError(f'The template {one!r} has no {{}} for the class name.')
    return templates


def preprocessor_config(backbone: Any, ignore_index: int, changes: Mapping) -> dict:
    return {
        'type': 'SegDataPreProcessor',
        'mean': backbone.mean,
        'std': backbone.std,
        'bgr_to_rgb': True,
        'size_divisor': None if changes.get('size') else 1,
        'seg_pad_val': ignore_index,
        **changes,
    }
