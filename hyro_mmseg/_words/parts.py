"""The parts of a whole, and the prompts by which they are told apart within it."""

from collections.abc import Iterable

from hyro_mmseg._words.concepts import concept_tree


def parts_of(concept: str) -> list[str]:
    """List a concept's parts and their kinds, but no backdrop: a wall need not be a building."""
    tree = concept_tree()
    if tree.natures[concept] == 'backdrop':
        return []
    parts = (kind for part in tree.parts(concept) for kind in tree.kinds(part))
    return [part for part in parts if tree.natures[part] != 'backdrop']


def parts_within(whole: str) -> list[str]:
    """List the parts that any kind of a whole has."""
    kinds = concept_tree().kinds(whole)
    return list(dict.fromkeys(part for kind in kinds for part in parts_of(kind)))


def find_part(word: str, whole: str) -> str | None:
    """Find the one part of a whole that a word names. In a bus, ``door`` is a ``car door``."""
    concept, parts = concept_tree().find(word), parts_within(whole)
    if concept is None or concept in parts:
        return concept
    alike = [part for part in parts if _without_whole(part) == concept]
    alike = alike or [part for part in parts if part.endswith(concept)]
    return alike[0] if len(alike) == 1 and alike[0].endswith(f' {concept}') else None


def own_parts(part: str, whole: str) -> list[str]:
    """List a part, its kinds, and those of its own parts that the rest of the whole lacks."""
    inside, within = [*concept_tree().kinds(part), *parts_of(part)], parts_within(whole)
    apart = (other for other in other_parts([part], whole) if other not in inside)
    shared = {one for other in apart for one in parts_of(other)} - {part}
    return [one for one in dict.fromkeys(inside) if one in within and one not in shared]


def other_parts(parts: Iterable[str], whole: str) -> list[str]:
    """List the parts of a whole that neither hold any of those, nor are one of their kinds."""
    tree = concept_tree()
    kin = {one for part in parts for one in (*tree.kinds(part), *tree.lineage(part))}
    return [other for other in parts_within(whole) if kin.isdisjoint([other, *parts_of(other)])]


def is_named_in_parts(whole: str) -> bool:
    """Whether a whole's name goes into the prompts for its parts. A bare ``head`` is a person's."""
    return 'person' not in concept_tree().lineage(whole)


def prompt_within(part: str, whole: str) -> str:
    """Name a part together with its whole, as in ``dog paw``.

    Alone, ``paw`` says more about a dog than ``head`` does, and so it would win all of the dog.
    """
    return f'{whole} {_without_whole(part)}' if is_named_in_parts(whole) else part


def _without_whole(part: str) -> str:
    """Shorten ``car door`` to ``door``, and leave ``side mirror`` as it is."""
    first, _, rest = part.partition(' ')
    return rest if rest and first in concept_tree().wholes(part) else part
