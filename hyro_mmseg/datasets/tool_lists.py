"""Class lists in the forms that other tools write, each brought to what a JSON list would hold."""

import ast
import re
import warnings
from pathlib import Path
from typing import Any

from hyro_mmseg.errors import InputError
from hyro_mmseg.formats import cvat, label_studio, labelme
from hyro_mmseg.formats.export import read_json, read_xml, read_yaml, reading, tidy
from hyro_mmseg.limits import MAX_NAME_LENGTH
from hyro_mmseg.vocabulary import BACKGROUND

_RGB = r'\d{1,3}(?: *, *| +)\d{1,3}(?: *, *| +)\d{1,3}'
_WITH_COLOUR = (
    re.compile(rf'(?P<name>[^:]+): *(?P<colour>{_RGB})? *:[^:]*:[^:]*'),  # CVAT's labelmap.txt
    re.compile(rf'(?P<colour>{_RGB}) +(?P<name>[^\d\s,;].*)'),  # CamVid's label_colors.txt
    re.compile(rf'(?P<name>[^\d,;\t][^,;\t]*?)[ :=]+(?:rgb)?[(\[]?(?P<colour>{_RGB})[)\]]?'),
)
_WITH_NUMBER = re.compile(r'(?P<name>[^\d,;\t][^,;\t]*?[^,;\t:= ]) +(?P<id>\d+)')
_BULLET = re.compile(r'\s*[-*•] +')
_MAP_TYPE = re.compile(r'"type"\s*:\s*"(grayscale|rgb)"')
_LITERAL = re.compile(r'\s*(?:\w+ *= *)?([\[({]\s*(?:\d+ *: *)?[\'"].*[\])}])\s*', re.DOTALL)


def read_tool_list(path: Path, text: str) -> Any:
    """Read YAML, a tool's XML or colour map, or a Python literal. Others give ``None``."""
    suffix = path.suffix.lower()
    if suffix in ('.yaml', '.yml'):
        data = read_yaml(path)
        if isinstance(data, dict) and 'names' not in data and data.keys() & {'train', 'val', 'nc'}:
            raise InputError('it has no "names", so it does not list the classes.')
        return data or []
    if suffix == '.xml' or text.lstrip().startswith(('<View', '<?xml')):
        root = read_xml(path)
        with reading(path):
            return label_studio.label_names(root) or cvat.label_names(root)
    if suffix == '.json' and _MAP_TYPE.search(text):
        return _read_colour_map(path)
    if suffix != '.json' and (literal := _LITERAL.fullmatch(text)):
        try:
            data = ast.literal_eval(literal[1])
        except (ValueError, TypeError, SyntaxError, MemoryError):
            raise InputError('it looks like a Python list, but is not a valid one.') from None
        if isinstance(data, dict):
            return {str(key): value for key, value in data.items()}
        return list(data) if isinstance(data, tuple) else data
    return None


def _read_colour_map(path: Path) -> list[dict] | None:
    """X-AnyLabeling's map of its masks. It leaves out the background, which it paints black."""
    data = read_json(path)
    if not (isinstance(data, dict) and isinstance(data.get('colors'), dict)):
        return None
    field, black = ('colour', [0, 0, 0]) if data.get('type') == 'rgb' else ('id', 0)
    with reading(path):
        values = {tidy(name): value for name, value in data['colors'].items()}
    if black not in values.values():
        values = {BACKGROUND: black, **values}
    return [{'name': name, field: value} for name, value in values.items()]


def read_known_lines(lines: list[str]) -> list | None:
    """Read lines that all have one of a few exact forms. Any others give ``None``."""
    filled = [line.strip() for line in lines if line.strip()]
    if not filled:
        return None
    if filled[0] in (labelme.IGNORE, f'_{BACKGROUND}_'):
        return [labelme.plain(name) for name in filled if name != labelme.IGNORE]
    if max(map(len, filled)) > MAX_NAME_LENGTH:  # too long for a pattern to be tried on
        return None
    for pattern in _WITH_COLOUR:
        if records := _all_matching(pattern, filled):
            return records
    records = _all_matching(_WITH_NUMBER, filled)
    if len({record['name'] for record in records}) < max(2, len(filled)):
        return None  # "type 1" and "type 2" are names.
    ids = sorted(int(record['id']) for record in records)
    if ids[0] == 0 or ids == list(range(1, len(ids) + 1)):
        return records
    warnings.warn(
        f'In {filled[0]!r} and the like, the number is read as part of the name. If it is the id, '
        'put a comma before it.',
        stacklevel=1,
    )
    return None


def without_bullets(lines: list[str]) -> list[str]:
    """Take the dashes off a bulleted list, which may have a title."""
    filled = [line for line in lines if line.strip()]
    if not all(map(_BULLET.match, filled[1:] or filled)):
        return lines
    return [line[bullet.end() :] if (bullet := _BULLET.match(line)) else line for line in lines]


def _all_matching(pattern: re.Pattern, lines: list[str]) -> list[dict]:
    matches = [match.groupdict() for line in lines if (match := pattern.fullmatch(line))]
    return matches if len(matches) == len(lines) else []
