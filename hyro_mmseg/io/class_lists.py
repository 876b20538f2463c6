"""A user's class list: names, and perhaps synonyms, raw ids and colours."""

import ast
import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import ImageColor

from hyro_mmseg.errors import InputError, reason
from hyro_mmseg.io.formats.text import read_json, read_text, read_xml, read_yaml, reading, tidy
from hyro_mmseg.limits import (
    MAX_CLASSES,
    MAX_JSON_BYTES,
    MAX_TABLE_BYTES,
    check_class_count,
    check_file_size,
)
from hyro_mmseg.vocabulary import BACKGROUND, IGNORE_INDEX, Vocabulary

_Fields = dict[str, Any]
"""One class: its ``name``, and any of ``synonyms``, ``id`` and ``colour``, as the file has them."""

# The headings of each field, less case, punctuation and a plural. The first that a file has wins.
_HEADINGS = {
    'name': 'name classname labelname categoryname class label category',
    'id': 'rawid id classid labelid categoryid trainid pixelvalue value index classindex idx',
    'colour': 'colour color rgb hex',
    'synonyms': 'synonym prompt alias',
    'r': 'r red',
    'g': 'g green',
    'b': 'b blue',
}
_FIELDS = {
    heading + plural: field
    for field, headings in _HEADINGS.items()
    for heading in headings.split()
    for plural in ('', 's', 'es')
}
_ROWS_ABOVE = 20  # A header is looked for among this many.
_LIST_KEYS = ('classes', 'categories', 'labels', 'names', 'id2label')

_INTEGER = r'-?\d+([.,]00?)?|\d(\.\d+)?[eE]\+\d+'  # A spreadsheet writes 7 as 7.0, 7,0 or 7E+00.
_RGB = r'\d{1,3}(?:(?: ?, ?| )\d{1,3}){2}'
_COLOUR = rf'(?:rgb)?[(\[]?(?P<colour>{_RGB}|#[0-9a-fA-F]{{6}}|#(?!\d{{3}})[0-9a-fA-F]{{3}})[)\]]?'
_FIRST, _LAST = r'(?P<name>.*?[^,;\t :=])', r'(?P<name>[^\d\s,;].*)'
_BULLET = '[-*•] '
# The ways to write a class on a line, other than as a row of a table.
_LINE_FORMS = (
    _BULLET + _LAST,
    rf'(?P<name>[^:]+): ?(?P<colour>{_RGB})? ?:[^:]*:[^:]*',  # CVAT's labelmap.txt
    rf'{_COLOUR}\s+{_LAST}',
    rf'{_FIRST}[ :=]+{_COLOUR}',
    rf'(?P<id>\d+) ?[:=.)]\s*{_LAST}',
    rf'{_FIRST} ?[:=]\s*(?P<id>\d+)',
)
# Here the number may be part of the name, as in "route 66".
_SPACED = (rf'(?P<id>\d+) {_LAST}', rf'{_FIRST} (?P<id>\d+)')
# Not a colour, and not a spreadsheet's #REF! or #N/A.
_COMMENT = r'"?#(?![0-9a-fA-F]{6}\b|[A-Z/0]+[!?]|N/A)|sep=.$|```'
_TITLE = r'(?i):$|\b(classes|categories|(class|label) (list|names))\b'
_FIX = 'If it is the name of a class, put a line "name" above the list.'
_NOT_TEXT = {
    r'(?is)\A\s*<.{0,2000}?(?<=<)(!doctype html|html|head|body)[\s>]': 'a web page (HTML)',
    r'\A\s*\{\\rtf': 'rich text (RTF)',
    r'[\x00-\x08\x0e-\x1f]': 'not a text, CSV or JSON file',
}


@dataclass(frozen=True)
class ClassList:
    """``ids`` are the classes' values in the masks, if the list gives them."""

    vocabulary: Vocabulary
    ids: tuple[int, ...] = ()


def read_class_list(path: str | Path) -> ClassList:
    """Read a text, CSV, JSON, YAML or XML file. A class's name and synonyms are its prompts."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f'The class list {path} does not exist or is not a file.')
    try:
        return _class_list(_read(path))
    except InputError as error:
        named = str(error).startswith(str(path))
        raise InputError(str(error) if named else f'{path}: {error}') from None
    except RecursionError:
        raise InputError(f'{path}: it is nested too deeply for a class list.') from None


def parse_colour(value: Any) -> tuple[int, ...]:
    """RGB from ``[255, 0, 0]``, ``255 0 0``, ``#ff0000``, ``ff0000`` or ``red``."""
    text = ' '.join(map(str, value)) if isinstance(value, list | tuple) else str(value).strip()
    if numbers := re.fullmatch(r'[,;\s]+'.join([r'(\d+)(?:\.0+)?'] * 3), text.strip('()[] ')):
        text = f'rgb({",".join(numbers.groups())})'
    try:
        colour = ImageColor.getrgb(f'#{text}' if re.fullmatch('[0-9a-fA-F]{6}', text) else text)
    except ValueError:
        raise InputError(f'{value!r} is not a colour, such as #ff0000 or "255 0 0".') from None
    if max(colour) > 255:
        raise InputError(f'{value!r} is not a colour: red, green and blue go up to 255.')
    return colour[:3]


def _read(path: Path) -> list[_Fields]:
    suffix = path.suffix.lower()
    check_file_size(path, MAX_JSON_BYTES if suffix == '.json' else MAX_TABLE_BYTES)
    text = read_text(path).strip('\r\n')
    for pattern, kind in _NOT_TEXT.items():
        if re.search(pattern, text):
            raise InputError(f'it is {kind}. Save it as plain text.')
    if suffix == '.json':
        return _from_data(read_json(path))
    if suffix in ('.yaml', '.yml'):
        return _from_data(read_yaml(path) or [])
    if suffix == '.xml' or text.lstrip().startswith(('<View', '<?xml')):
        from hyro_mmseg.io.formats import cvat, label_studio

        with reading(path):
            root = read_xml(path)
            return _from_data(label_studio.label_names(root) or cvat.label_names(root))
    if python := re.fullmatch(r'(?s)(?:\w+ *= *)?([\[({]\s*(?:\d+ *: *)?[\'"].*)', text.strip()):
        try:
            data = ast.literal_eval(python[1])
        except (ValueError, TypeError, SyntaxError, MemoryError):
            raise InputError('it looks like a Python list, but is not a valid one.') from None
        return _from_data(data)
    lines = (
        re.sub(r'[^\S\t]+', ' ', line).strip(' ').rstrip(',;\t ') for line in text.splitlines()
    )
    return _from_text([line for line in lines if not re.match(_COMMENT, line)])


def _from_data(data: Any) -> list[_Fields]:
    """Read the lists and dicts of JSON, YAML or Python."""
    if isinstance(data, list | tuple) and all(isinstance(item, str | dict) for item in data):
        check_class_count(len(data))
        return _from_items([{'name': item} if isinstance(item, str) else item for item in data])
    if not isinstance(data, dict):
        raise InputError('it should hold a list of names, or of objects that have a name.')
    check_class_count(len(data))
    if key := next((key for key in _LIST_KEYS if isinstance(data.get(key), list | dict)), None):
        classes, palette = _from_data(data[key]), data.get('palette')
        if not palette:
            return classes
        if not isinstance(palette, list) or len(palette) != len(classes):
            raise InputError(f'its palette should be a list of {len(classes)} colours.')
        return [{**one, 'colour': colour} for one, colour in zip(classes, palette, strict=True)]
    if data.keys() >= {'train', 'val'} or 'nc' in data:
        raise InputError('it has no "names", so it does not list the classes.')
    if data.get('type') in ('rgb', 'grayscale') and isinstance(data.get('colors'), dict):
        # X-AnyLabeling's map leaves out the background, which it paints black.
        values, black = data['colors'], [0, 0, 0] if data['type'] == 'rgb' else 0
        data = values if black in values.values() else {BACKGROUND: black, **values}
    return [_from_entry(str(key), value) for key, value in data.items()]


def _from_entry(key: str, value: Any) -> _Fields:
    """Read an entry of ``{id: name}``, or of ``{name: id, colour, synonyms or object}``."""
    field = 'id' if _kind(key) == 'id' and not isinstance(value, int) else 'name'
    if isinstance(value, dict):
        return {field: key, **_known_fields(value)}
    return {field: key, 'name' if field == 'id' else _kind(str(value)) or 'synonyms': value}


def _from_text(lines: list[str]) -> list[_Fields]:
    """Read a table with a header, or else one class a line, or else all of them on one line."""
    filled = [line for line in lines if line]
    if len(filled) > MAX_CLASSES + _ROWS_ABOVE:
        check_class_count(len(filled))
    if filled[:1] in (['__ignore__'], ['_background_']):  # labelme's list
        return [{'name': tidy(line)} for line in filled if line != '__ignore__']
    table, apart = _as_table(filled), _lines_apart(lines)
    for index, row in enumerate(table[:_ROWS_ABOVE]):
        fields = {_field(cell) for cell in row} - {None}
        # One heading alone could be a class, so it must come first, and `label` will not do.
        is_first = index == apart or all(re.search(_TITLE, above[0]) for above in table[:index])
        is_plain = not any(_kind(cell) or _plain(cell) in ('label', 'labels') for cell in row)
        if 'name' in fields and (len(fields) > 1 or (is_first and is_plain)):
            return _under_header(row, table[index + 1 :])
    if len(table) < len(filled):
        raise InputError('a quotation mark is not closed on its line.')
    rows = [_cells(line) or row for line, row in zip(filled, table, strict=True)]
    if filled[2:] and [line for line in filled if not re.match(_BULLET, line)] == filled[:1]:
        rows = rows[1:]  # It is the title of a list with bullets.
    while rows[1:] and _is_title(rows[0], rows[1:]):
        rows = rows[1:]
    unclear = [row[0] for row in rows if row[0].endswith(':')]
    if len(rows) == len(table) > 1 and not any(map(_kind, rows[0])):
        unclear += filled[:1] if apart or re.search(r'(?i)\blabels\b|^label$', filled[0]) else []
    if unclear:
        raise InputError(f'is {unclear[0]!r} a title or a class? Start a title with "# ". {_FIX}')
    if len(rows) == 1 and not any(map(_kind, rows[0])):
        return [{'name': cell} for cell in rows[0]]
    if spaced := _with_ids_apart(rows):
        ids = sorted(_parse_id(row[0]) for row in spaced)
        if ids[0] != 0 and ids != list(range(1, len(ids) + 1)):
            raise InputError(f'is {spaced[0][0]} in {filled[0]!r} an id? Then add a comma. {_FIX}')
    return _without_header(spaced or rows)


def _lines_apart(lines: list[str]) -> int:
    """Count the capitalised lines that a gap sets apart at the top, as it would a title."""
    shape = ''.join('A' if line[:1].isupper() else 'a' if line else ' ' for line in lines).strip()
    apart = re.fullmatch(r'A +\w\w.*|A+ +a[a ]*', shape) and re.search(r' \w\w', shape)
    return shape.index(' ') if apart else 0


def _is_title(row: list[str], below: list[list[str]]) -> bool:
    """Whether a lone cell says that it is a title, or stands above rows with ids or colours."""
    if row[1:] or row[0].casefold() == BACKGROUND or _with_ids_apart([row, *below]):
        return False
    marked = all(any(map(_kind, other)) for other in below)
    numbered = [other[0] for other in _with_ids_apart(below)[:2]] in (['0', '1'], ['1', '2'])
    return bool(re.search(_TITLE, row[0]) or (below[1:] and (marked or numbered)))


def _cells(line: str) -> list[str]:
    """Split a line that has one of ``_LINE_FORMS``. Any other gives nothing."""
    for form in _LINE_FORMS:
        if match := re.fullmatch(form, line):
            others = [cell for key, cell in match.groupdict().items() if cell and key != 'name']
            return [*others, *(_cells(match['name']) or _as_table([match['name']])[0])]
    return []


def _with_ids_apart(rows: list[list[str]]) -> list[list[str]]:
    """Split the names, if all are like ``cat 1`` or ``1 cat``. Otherwise give nothing.

    ``type 1`` and ``type 2`` are names, since they would be the same without their numbers.
    """
    if any(_kind(cell) == 'id' for row in rows for cell in row):
        return []
    texts = [', '.join(cell for cell in row if not _kind(cell)) for row in rows]
    for form in _SPACED:
        found = [match for text in texts if (match := re.fullmatch(form, text))]
        if len({match['name'] for match in found}) == len(rows):
            pairs = zip(found, rows, strict=True)
            return [[match['id'], *filter(_kind, row), match['name']] for match, row in pairs]
    return []


def _as_table(lines: list[str]) -> list[list[str]]:
    """Use the delimiter that splits most rows and frees most ids. Synonyms may hold another."""

    def split(delimiter: str) -> list[list[str]]:
        rows = csv.reader(
            (f'{line}\n' for line in lines), delimiter=delimiter, skipinitialspace=True
        )
        return [[cell.strip() for cell in row] for row in rows]

    def fit(rows: list[list[str]]) -> tuple[int, int]:
        ids = sum(_kind(cell) == 'id' for row in rows for cell in row)
        return sum(len(row) > 1 for row in rows), ids

    try:
        return max(map(split, '\t;,'), key=fit)
    except csv.Error as error:
        raise InputError(f'it cannot be read as a table: {reason(error)}.') from None


def _under_header(header: list[str], rows: list[list[str]]) -> list[_Fields]:
    items = []
    for row in rows:
        if len(row) > len(header):
            if _field(header[-1]) not in ('synonyms', 'colour', 'name'):
                raise InputError(f'the row {row} has more cells than the header {header}.')
            row = [*row[: len(header) - 1], ', '.join(row[len(header) - 1 :])]  # not quoted
        if row != header:  # It comes again where two tables were joined.
            items.append(dict(zip(header, row, strict=False)))
    return _from_items(items)


def _without_header(rows: list[list[str]]) -> list[_Fields]:
    """Tell the columns by their contents: an id, a name, synonyms and a colour, in any order."""
    kinds = [_kind(*column) for column in zip(*rows, strict=False)]
    numbers = [index for index, kind in enumerate(kinds) if kind == 'id']
    fields = {0: [], 1: ['id'], 3: [*'rgb'], 4: ['id', *'rgb']}.get(len(numbers))
    if fields is None:
        raise InputError('its columns of numbers are unclear. Add a header, such as "id,name".')
    columns = dict(zip(numbers, fields, strict=True))
    columns.update({index: kind for index, kind in enumerate(kinds) if kind == 'colour'})
    classes = []
    for row in rows:
        words = [cell for index, cell in enumerate(row) if index not in columns]
        if words[1:] and any(map(_kind, words)):
            raise InputError(f'{row} has an id or a colour, and other rows have none. {_FIX}')
        classes.append(_known_fields({'name': words, **{f: row[i] for i, f in columns.items()}}))
    return classes


def _from_items(items: Sequence[Mapping[str, Any]]) -> list[_Fields]:
    """Numbers under a heading that we do not know may be the ids, so they are never dropped."""
    headings = list(items[0]) if items else []
    if headings[1:] and 'id' not in map(_field, headings):
        for heading in headings:
            is_number = _kind(*(str(item.get(heading)) for item in items)) == 'id'
            if is_number and _field(heading) in (None, 'name'):
                raise InputError(f'if {heading!r} holds the ids, call it "id", or else remove it.')
    return [_known_fields(item) for item in items]


def _known_fields(item: Mapping[str, Any]) -> _Fields:
    """Keep the fields that we know, under our names for them."""
    item = {_plain(key): value for key, value in item.items()}
    fields: _Fields = {}
    for heading, field in _FIELDS.items():
        if heading in item:
            fields.setdefault(field, item[heading])
    if fields.keys() >= {*'rgb'}:
        fields['colour'] = [fields[channel] for channel in 'rgb']
    return fields


def _kind(*cells: str) -> str | None:
    """``'id'`` or ``'colour'`` if all the cells look like one."""
    for kind, pattern in (('id', _INTEGER), ('colour', _COLOUR)):
        if all(re.fullmatch(pattern, cell.strip()) for cell in cells):
            return kind
    return None


def _plain(heading: object) -> str:
    return re.sub(r'[\W_]', '', str(heading).lower())


def _field(heading: str) -> str | None:
    return _FIELDS.get(_plain(heading))


def _class_list(classes: list[_Fields]) -> ClassList:
    if not classes:
        raise InputError('it names no class.')
    check_class_count(len(classes))
    phrases = [_phrases(one.get('name')) for one in classes]
    if [] in phrases:
        raise InputError(f'class {phrases.index([])} has no name: {classes[phrases.index([])]}.')
    # "bag, purse" and "bag, suitcase" are two classes, so each keeps all of its name.
    firsts = Counter(first for first, *_ in phrases)
    names = [', '.join(own) if firsts[own[0]] > 1 else own[0] for own in phrases]
    prompts = {
        name: [*dict.fromkeys([*own, *_phrases(one.get('synonyms'))])]
        for name, own, one in zip(names, phrases, classes, strict=True)
    }
    ids = [_parse_id(value) for value in _all_or_none(classes, names, 'id')]
    colours = [parse_colour(value) for value in _all_or_none(classes, names, 'colour')]
    for what, values in (('name', names), ('id', ids), ('colour', colours)):
        if repeated := [value for value, count in Counter(values).items() if count > 1]:
            raise InputError(f'two classes have the {what} {repeated[0]!r}.')
    vocabulary = replace(Vocabulary.from_names(names, prompts), colours=tuple(colours))
    return ClassList(vocabulary, tuple(ids))


def _phrases(value: Any) -> list[str]:
    """The parts of ``sofa, couch``, ``sofa; couch``, ``sofa|couch`` or a list, tidied."""
    if isinstance(value, list | tuple):
        return [phrase for item in value for phrase in _phrases(item)]
    text = unicodedata.normalize('NFC', '' if value is None else str(value))
    return [' '.join(words) for part in re.split(r'[,;](?!\d)|\|', text) if (words := part.split())]


def _all_or_none(classes: list[_Fields], names: list[str], field: str) -> list:
    lacking = [n for n, one in zip(names, classes, strict=True) if one.get(field) in (None, '')]
    if 0 < len(lacking) < len(classes):
        raise InputError(f'{lacking[0]!r} has no {field}, though other classes have one.')
    return [] if lacking else [one[field] for one in classes]


def _parse_id(value: Any) -> int:
    number = float(str(value).replace(',', '.')) if _kind(str(value)) == 'id' else -1.0
    if not (0 <= number < IGNORE_INDEX and number.is_integer()):
        raise InputError(f'the id {value!r} is not a whole number from 0 to {IGNORE_INDEX - 1}.')
    return int(number)
