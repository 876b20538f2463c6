"""Where each prompt may be found, in terms of the words that the model was trained on."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hyro_mmseg._words.concepts import concept_tree
from hyro_mmseg._words.expansion import ExpandedVocabulary
from hyro_mmseg._words.parts import is_named_in_parts, parts_within, prompt_within


def find_hosts(
    vocabulary: ExpandedVocabulary, trained: Sequence[str], familiarity: Tensor
) -> Tensor:
    """Weigh, from 0 to 1, whether a prompt can lie where the trained model sees each word.

    The result is ``(prompts, trained)``. An unfamiliar thing cannot lie on a backdrop, and
    ``dog's head`` only on a dog. Anything else can lie anywhere.
    """
    tree = concept_tree()
    concepts = [tree.find(word) for word in trained]
    backdrops = torch.tensor([bool(c and tree.natures[c] == 'backdrop') for c in concepts])
    hosts = torch.ones(len(vocabulary.prompts), len(trained))
    wholes = wholes_of_prompts(vocabulary)
    rows = zip(vocabulary.prompts, vocabulary.class_of_prompt, familiarity.tolist(), strict=True)
    for row, (prompt, index, familiar) in enumerate(rows):
        sense = vocabulary.senses[index]
        concept = tree.find(prompt) or (sense and sense.concept)
        whole = (sense and sense.whole) or wholes.get(prompt)
        if whole and (within := _nearest_known(whole, concepts)):
            hosts[row] = torch.tensor([c in within for c in concepts])
        elif concept and stands_out(concept):
            hosts[row, backdrops] = familiar**2
    return hosts.to(familiarity.device)


def wholes_of_prompts(vocabulary: ExpandedVocabulary) -> dict[str, str]:
    """Give the whole of each prompt that names a part within one, as ``dog paw`` does."""
    wholes = (sense.whole for sense in vocabulary.senses if sense and sense.whole)
    named = filter(is_named_in_parts, wholes)
    return {prompt_within(part, whole): whole for whole in named for part in parts_within(whole)}


def stands_out(concept: str) -> bool:
    """Whether a concept is a thing or a part of one, and not something flat on a backdrop."""
    tree = concept_tree()
    natures = {tree.natures[whole] for whole in tree.wholes(concept)}
    if 'backdrop' in {tree.natures[concept], *natures}:
        return False
    return 'thing' in {tree.natures[concept], *natures}


def _nearest_known(whole: str, known: Sequence[str | None]) -> set[str | None]:
    """The trained concepts that a whole would be taken for: any mammal, for a lion."""
    tree = concept_tree()
    for above in tree.lineage(whole):
        parts = (kind for part in tree.parts(above) for kind in tree.kinds(part))
        if found := set(known).intersection(tree.kinds(above)):
            return found.union(parts)
    return set()
