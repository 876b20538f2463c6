"""Asking for a word by its kinds, and for the background by everything else."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from hyro_mmseg.inference.words.background import add_background, background_words, far_from
from hyro_mmseg.inference.words.concepts import (
    concept_tree,
    is_named_in_parts,
    other_parts,
    own_parts,
    parts_of,
    parts_within,
    prompt_within,
)
from hyro_mmseg.inference.words.senses import Sense, find_senses
from hyro_mmseg.models.query import is_shipped_for, read_templates
from hyro_mmseg.models.segmentor import Segmentor
from hyro_mmseg.vocabulary import Vocabulary

PERSON = 'person'


@dataclass(frozen=True)
class ExpandedVocabulary(Vocabulary):
    """A vocabulary whose prompts came from the tree of concepts.

    ``senses`` has the place of each class that was given as a bare word and has one.
    """

    senses: tuple[Sense | None, ...] = ()


def can_expand(model: Segmentor, trained_on: Sequence[str]) -> bool:
    """Whether the tree's embeddings fit a model, and it has learned no words but its blend's."""
    blend = model.zero_shot
    if blend is None or blend.tuned_on or model.tuned or model.text_neck is not None:
        return False
    templates = read_templates(model.template)
    return set(trained_on) <= set(blend.prompts) and is_shipped_for(model.backbone, templates)


def expand(
    model: Segmentor, vocabulary: Vocabulary, bare: Collection[int], background: bool
) -> ExpandedVocabulary | None:
    """Give the ``bare`` classes their kinds, and any background what is not kin to a class.

    The other classes keep their prompts. If no bare class has a place, this returns ``None``.
    """
    pairs = zip(vocabulary.prompts, vocabulary.class_of_prompt, strict=True)
    asked = [(prompt, index) for prompt, index in pairs if index != vocabulary.background]
    found = find_senses(model, [prompt for prompt, _ in asked])
    placed = [(sense, index) for sense, (_, index) in zip(found, asked, strict=True) if sense]
    senses = {index: sense for sense, index in placed if index in bare}
    if not senses:
        return None

    assert model.zero_shot is not None  # as can_expand() checks
    trained = model.zero_shot.prompts
    taken = {prompt.casefold() for prompt, _ in asked}
    prompts = {}
    for index, sense in senses.items():
        own = vocabulary.prompts_of(index)
        covered = _covered(sense, index, placed)
        first = covered[:1] if _is_replaced(sense) else own
        added = _spellings(covered, trained)
        added = [word for word in added if word not in taken or word in own or sense.whole]
        prompts[vocabulary.names[index]] = list(dict.fromkeys([*first, *added])) or own
    expanded = vocabulary.with_prompts(prompts)

    if background:
        if all(found):
            sure = (sense and sense.relation in ('name', 'translation') for sense in found)
            others = far_from(model, [p for (p, _), ok in zip(asked, sure, strict=True) if not ok])
        else:  # Nothing says which trained words would take the pixels of the unplaced one.
            others = background_words(model, (), vocabulary)
        things = _everything_else([sense for sense, _ in placed], others, trained)
        left_out = taken | _confusable_backdrops(model, expanded, trained)
        expanded = add_background(expanded, [word for word in things if word not in left_out])
    return ExpandedVocabulary(**vars(expanded), senses=tuple(map(senses.get, range(len(expanded)))))


def _is_replaced(sense: Sense) -> bool:
    """Whether a word is asked for by its concept's name, and not as it was written.

    A synonym then does as well as the name, and a translated word cannot be misread. A part is
    worded as the other parts of its whole.
    """
    return sense.relation in ('name', 'translation') or bool(sense.whole)


def _covered(sense: Sense, index: int, placed: Sequence[tuple[Sense, int]]) -> list[str]:
    """The concepts that stand for a class: its kinds, less those that a narrower class takes.

    If one of its parts is a class too, it also stands for its other parts.
    """
    tree = concept_tree()
    if sense.relation == 'related':
        return []
    if sense.whole:
        inside = parts_of(sense.concept)  # Beside "dog's head", "dog's ear" keeps the ears.
        narrower = (s.concept for s, _ in placed if s.whole == sense.whole and s.concept in inside)
        taken = {one for part in narrower for one in own_parts(part, sense.whole)}
        own = own_parts(sense.concept, sense.whole)
        return [prompt_within(part, sense.whole) for part in own if part not in taken]
    owners = {s.concept: i for s, i in placed[::-1] if s.relation != 'related' and not s.whole}

    def owner(concept: str) -> int | None:
        return next((owners[above] for above in tree.lineage(concept) if above in owners), None)

    covered = [kind for kind in tree.kinds(sense.concept) if owner(kind) == index]
    senses = [other for other, _ in placed]
    if is_of_a_person(sense):  # A head is seen as a face or as hair.
        inside = own_parts(sense.concept, PERSON)
        narrower = (other for other in owners if other in inside and owner(other) != index)
        taken = {one for part in narrower for one in own_parts(part, PERSON)}
        return covered + [part for part in inside if part not in taken and owner(part) is None]
    if wholes := [w for w in named_wholes(senses) if w in covered and is_named_in_parts(w)]:
        return covered + [prompt for whole in wholes for prompt in _rest_of(whole, senses)]
    its_parts = set(parts_of(sense.concept))
    lineage = [None, *tree.lineage(sense.concept)]
    listed_parts = [s for s in senses if s.concept in its_parts and s.whole in lineage]
    if not listed_parts:
        return covered
    elsewhere = {part for other in owners if other != sense.concept for part in parts_of(other)}
    elsewhere.update(*map(_kin, listed_parts))
    return covered + [p for p in parts_of(sense.concept) if p not in elsewhere and owner(p) is None]


def _everything_else(
    senses: Sequence[Sense], others: Sequence[str], trained: Sequence[str]
) -> list[str]:
    """Those of ``others`` that are no kin to any class, and then the classes' siblings."""
    tree = concept_tree()
    alone = [one for sense in senses if not sense.whole for one in _within_listed(sense, senses)]
    kin = set().union(*map(_kin, [*alone, *(sense for sense in senses if sense.whole)]))
    known = set(map(tree.find, trained))
    siblings = []
    for sense in alone:
        lineage = tree.lineage(sense.concept)
        if 'clothing' in lineage:  # Animals have torsos too, but a fur coat is not their fur.
            siblings += parts_of(PERSON)
        elif wholes := _wholes(sense):
            siblings += [part for whole in wholes for part in parts_of(whole)]
        elif (
            sense.relation != 'related' and lineage[1:] and known.isdisjoint(tree.kinds(lineage[0]))
        ):
            siblings += tree.kinds(lineage[1])  # No trained word tells a guitar from a violin.
    words = [
        word for word in (*others, *_spellings(siblings, trained)) if tree.find(word) not in kin
    ]
    has_people = any(PERSON in tree.lineage(sense.concept) for sense in senses)
    if PERSON in others and not has_people and any(map(is_of_a_person, senses)):
        words.append(PERSON)  # Without it, a distant walker would be taken for a bag.
    return list(dict.fromkeys([*words, *_spellings(_unlisted_wholes(senses), trained)]))


def named_wholes(senses: Sequence[Sense | None]) -> list[str]:
    """List the wholes that classes name, as ``dog's head`` names the dog."""
    return list(dict.fromkeys(sense.whole for sense in senses if sense and sense.whole))


def is_of_a_person(sense: Sense | None) -> bool:
    """Whether a class is a part of a person's body, or is worn."""
    if sense is None or sense.relation == 'related':
        return False
    return any(PERSON in concept_tree().lineage(whole) for whole in _wholes(sense))


def _unlisted_wholes(senses: Sequence[Sense]) -> list[str]:
    """Give the background the rest of each named whole that no class covers."""
    listed, prompts = {sense.concept for sense in senses}, []
    for whole in named_wholes(senses):
        if listed.isdisjoint(concept_tree().lineage(whole)):
            if is_named_in_parts(whole):  # It competes for the pixels that its parts then share.
                prompts.append(whole)
            prompts += _rest_of(whole, senses)
    return prompts


def _rest_of(whole: str, senses: Sequence[Sense]) -> list[str]:
    """For a class such as ``dog's head``, name the parts of the dog that belong to no class."""
    asked = [sense.concept for sense in senses if sense.whole in (whole, None)]
    asked = [concept for concept in asked if concept in parts_within(whole)]
    taken = {one for part in asked for one in own_parts(part, whole)}
    return [prompt_within(part, whole) for part in other_parts(asked, whole) if part not in taken]


def _confusable_backdrops(
    model: Segmentor, vocabulary: Vocabulary, trained: Sequence[str]
) -> set[str]:
    """The trained backdrops that are close to a thing asked for: a railroad takes train wheels."""
    tree = concept_tree()
    natures = {word: tree.natures.get(tree.find(word) or '') for word in trained}
    far = far_from(model, [word for word in vocabulary.prompts if natures.get(word) == 'thing'])
    return {word for word in trained if natures[word] == 'backdrop'}.difference(far)


def _within_listed(sense: Sense, listed: Sequence[Sense]) -> list[Sense]:
    """Beside the class ``car``, only a car gives way to ``wheel``, and a bus does not."""
    wholes = [other.concept for other in listed if sense.concept in parts_of(other.concept)]
    return [sense._replace(whole=whole) for whole in wholes] or [sense]


def _kin(sense: Sense) -> set[str]:
    """The concepts that may rightly name the same pixels as this one."""
    tree = concept_tree()
    kin = set(parts_within(sense.concept))
    return kin.union(*(tree.kinds(c) + tree.lineage(c) for c in (sense.concept, *_wholes(sense))))


def _wholes(sense: Sense) -> list[str]:
    """What a class is a part of. A backdrop does not count: a wall does not give way to a crack."""
    tree = concept_tree()
    wholes = [sense.whole] if sense.whole else tree.wholes(sense.concept)
    return [whole for whole in wholes if tree.natures[whole] != 'backdrop']


def _spellings(concepts: Iterable[str], trained: Sequence[str]) -> list[str]:
    """Name each concept as the model was trained to know it, if it was."""
    tree = concept_tree()
    names: dict[str | None, list[str]] = {}
    for word in trained:
        names.setdefault(tree.find(word), []).append(word)
    return [word for concept in concepts for word in names.get(concept, [concept])]
