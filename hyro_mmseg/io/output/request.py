"""What an output folder was last asked for: the model, the options and the classes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from hyro_mmseg.io.formats import takes_backdrop
from hyro_mmseg.io.formats.writer import hex_colours
from hyro_mmseg.io.output.exports import Exports
from hyro_mmseg.io.output.manifest import CLASSES_FILE, Manifest, refusal
from hyro_mmseg.io.photos import read_backdrop
from hyro_mmseg.io.samples import save_samples
from hyro_mmseg.options import DEFAULTS, OPACITY, Options
from hyro_mmseg.utils.hashes import hash_values
from hyro_mmseg.utils.paths import local_path
from hyro_mmseg.vocabulary import Vocabulary, colours_of


@dataclass(frozen=True, eq=False)
class Request:
    """All that labels depend on, besides the photo.

    Attributes:
        settings: The ``Predictor``'s other arguments, such as its precision.
        words: The classes as they were typed, for the page to show.
        model_name: The model's name, if it has one. It is stored in place of its path.
        backdrop: A colour or a picture's path, to put the cut-outs on.
    """

    vocabulary: Vocabulary
    model: Path | None = None
    options: Options = DEFAULTS
    opacity: float = OPACITY
    settings: Mapping[str, Any] = field(default_factory=dict)
    words: tuple[str, ...] = ()
    model_name: str = ''
    backdrop: str | None = None


def request_key(manifest: Manifest, request: Request, video: bool = False) -> str:
    """A hash of a request. What is off is left out, so that a new option outdates no result."""
    options: dict[bool, dict] = {False: {}, True: {}}
    for one in fields(Options):
        if one.name not in ('background', 'scores'):  # One is in the classes; one is not saved.
            options[one.metadata['video']][one.name] = getattr(request.options, one.name)
    model = request.model and manifest.digest(request.model)
    values = {**request.settings, **options[False], **asdict(request.vocabulary)}
    values |= {'model': model, 'opacity': request.opacity}
    key = hash_values(
        {k: v for k, v in values.items() if v is not False and v not in (None, (), [], {})}
    )
    if request.options.search_every == DEFAULTS.search_every:
        del options[True]['search_every']
    return hash_values(key, options[True]) if video else key


def set_request(
    exports: Exports, request: Request, extra: Sequence[str], keep_colours: bool
) -> None:
    """Make a request the folder's. ``extra`` has further classes, which follow its own."""
    manifest, asked, old = exports.manifest, request.vocabulary, exports.manifest.vocabulary
    names, numbers = (*asked.names, *extra), range(len(asked), len(asked) + len(extra))
    known = dict(zip(old.names, old.palette, strict=True)) if old and keep_colours else {}
    fresh = zip(names, colours_of(names), strict=True)
    colours = [*asked.colours, *[(*known.get(*p),) for p in fresh][len(asked.colours) :]]
    model = manifest.relative(request.model) if request.model and not request.model_name else ''
    saved = {name: getattr(request, name) for name in ('model_name', 'opacity', 'words')}
    saved |= {'key': request_key(manifest, request), 'model': model, 'classes': len(asked)}
    saved |= {'options': asdict(request.options)}
    if backdrop := _backdrop(exports, request.backdrop):
        saved['backdrop'] = backdrop
    vocabulary = Vocabulary(names, (*asked.prompts, *extra), (*asked.votes, *numbers), (*colours,))
    set_classes(exports, vocabulary, request=saved)
    if request.model:  # An export, which has none, must not hold another photo's pixels.
        save_samples(manifest.folder, asked.prompts)


def _backdrop(exports: Exports, text: str | None) -> dict[str, str]:
    """A backdrop as it is stored. The last one stays, until cut-outs are asked for again."""
    manifest = exports.manifest
    if text is None:
        is_asked = any(map(takes_backdrop, exports.asked))
        return {} if is_asked else manifest.header.request.get('backdrop', {})
    if isinstance(read_backdrop(text), str):
        return {'colour': text, 'key': hash_values(text)[:8]}
    path = local_path(text)
    return {'file': manifest.relative(path), 'key': manifest.digest(path)[:8]}


def set_classes(exports: Exports, vocabulary: Vocabulary, **changes: Any) -> None:
    """Write ``classes.json``. If names or colours change, all that shows them is made again."""
    manifest = exports.manifest
    old, header = manifest.vocabulary, replace(manifest.header, **changes)
    names, palette = list(vocabulary.names), vocabulary.palette
    lists = header.class_lists + ([] if names in header.class_lists else [names])
    is_same = not old or (list(old.names), old.palette) == (names, palette)
    if not (is_same or exports.overwrite) and manifest.is_edited(header, CLASSES_FILE):
        raise refusal(manifest.folder / CLASSES_FILE, 'has been edited, and lists other classes')
    header = replace(
        header,
        class_lists=lists,
        classes=lists.index(names),
        vocabulary=vars(vocabulary),
        look=header.look if is_same else hash_values(names, palette)[:8],
        made={**dict.fromkeys(exports.formats(), ''), **header.made},
    )
    rows = (
        {'id': index, 'name': name, 'colour': colour, 'prompts': vocabulary.prompts_of(index)}
        for index, (name, colour) in enumerate(zip(names, hex_colours(vocabulary), strict=True))
    )
    text = ',\n'.join(f'  {json.dumps(row, ensure_ascii=False)}' for row in rows)
    with manifest.drafting() as drafts:
        drafts['classes'].write_text(manifest.folder / CLASSES_FILE, f'[\n{text}\n]\n')
        manifest.commit(header, drafts, ['classes'] * exports.overwrite)
