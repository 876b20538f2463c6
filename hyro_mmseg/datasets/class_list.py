"""A user's class list: names, and perhaps synonyms, raw ids and colours."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import ImageColor

from hyro_mmseg.datasets.class_list_formats import Record, read_records
from hyro_mmseg.errors import InputError
from hyro_mmseg.limits import check_class_count
from hyro_mmseg.vocabulary import IGNORE_INDEX, Vocabulary, prompts_among

# Three figures alone, as in "bus #123", belong to the name.
_HEX_COLOUR = re.compile(r'\(?(#(?:[0-9a-f]{6}(?:ff)?|(?!\d{3})[0-9a-f]{3}))\b\)?', re.IGNORECASE)


@dataclass(frozen=True)
class ClassList:
    """``ids`` are the classes' values in the masks, if the list gives them."""

    vocabulary: Vocabulary
    ids: tuple[int, ...] = ()


def read_class_list(path: str | Path, any_script: bool = False) -> ClassList:
    """Read a text, CSV, JSON, YAML or XML file. A class's name and synonyms are its prompts.

    See :func:`~hyro_mmseg.vocabulary.prompts_among` for ``any_script``.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f'The class list {path} does not exist or is not a file.')
    try:
        return _class_list(read_records(path), any_script)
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


def _class_list(records: list[Record], any_script: bool) -> ClassList:
    if not records:
        raise InputError('it names no class.')
    check_class_count(len(records))
    records = [_with_colour_apart(record) for record in records]
    phrases = [_phrases(record.get('name')) for record in records]
    if [] in phrases:
        raise InputError(f'class {phrases.index([])} has no name: {records[phrases.index([])]}.')
    # "bag, purse" and "bag, suitcase" are two classes, so each keeps all of its name.
    firsts = Counter(first for first, *_ in phrases)
    names = [', '.join(own) if firsts[own[0]] > 1 else own[0] for own in phrases]
    prompts = {
        name: prompts_among([*own, *_phrases(record.get('synonyms'))], any_script)
        for name, own, record in zip(names, phrases, records, strict=True)
    }
    ids = [_parse_id(value) for value in _all_or_none(records, names, 'id')]
    colours = [parse_colour(value) for value in _all_or_none(records, names, 'colour')]
    for what, values in (('name', names), ('id', ids), ('colour', colours)):
        if repeated := [value for value, count in Counter(values).items() if count > 1]:
            raise InputError(f'two classes have the {what} {repeated[0]!r}.')
    vocabulary = replace(Vocabulary.from_names(names, prompts), colours=tuple(colours))
    return ClassList(vocabulary, tuple(ids))


def _with_colour_apart(record: Record) -> Record:
    """Move the colour of a line such as ``cat #ff0000`` from its name to its own field."""
    name = '|'.join(_phrases(record.get('name')))
    if 'colour' in record or not (colour := _HEX_COLOUR.search(name)):
        return record
    if not (bare := name.replace(colour[0], '').strip(' :=-')):
        return record
    return {**record, 'name': bare, 'colour': colour[1]}


def _phrases(value: Any) -> list[str]:
    """The parts of ``sofa, couch``, ``sofa; couch``, ``sofa|couch`` or a list, tidied."""
    if value is None:
        return []
    if isinstance(value, list):
        return [phrase for item in value for phrase in _phrases(item)]
    parts = re.split(r'[,;](?!\d)|\|', str(value))
    return [text for part in parts if (text := ' '.join(part.split()))]


def _all_or_none(records: list[Record], names: list[str], key: str) -> list:
    lacking = [n for n, r in zip(names, records, strict=True) if r.get(key) in (None, '')]
    if 0 < len(lacking) < len(records):
        raise InputError(f'{lacking[0]!r} has no {key}, though other classes have one.')
    return [] if lacking else [record[key] for record in records]


def _parse_id(value: Any) -> int:
    text = str(value).strip()
    # A spreadsheet may write 7 as 7.0, 7,0 or 7E+00. "1,000" is not 1, so three zeros will not do.
    whole = re.fullmatch(r'\d+([.,]00?)?|\d(\.\d+)?[eE]\+\d+', text)
    number = float(text.replace(',', '.')) if whole else -1.0
    if not (0 <= number < IGNORE_INDEX and number.is_integer()):
        raise InputError(f'the id {value!r} is not a whole number from 0 to {IGNORE_INDEX - 1}.')
    return int(number)
