"""Reading and encoding a predictor's examples, each only once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from weakref import WeakKeyDictionary

from hyro_mmseg.errors import InputError
from hyro_mmseg.inference.encoding import ImagePreparer
from hyro_mmseg.inference.examples.classes import Shown
from hyro_mmseg.inference.examples.example import Example, Select, read_example
from hyro_mmseg.inference.examples.matching import Matcher
from hyro_mmseg.inference.examples.names import Namer
from hyro_mmseg.inference.examples.patches import Describer, Patches
from hyro_mmseg.inference.objects.looks import Looks, has_siglip
from hyro_mmseg.io.samples import Sample
from hyro_mmseg.models.query import Query
from hyro_mmseg.models.segmentor import Segmentor


class ExampleReader:
    """What it has made of an example lasts for as long as the caller holds that example."""

    def __init__(self, model: Segmentor, prepare: ImagePreparer) -> None:
        self._model, self._prepare = model, prepare
        self._samples: WeakKeyDictionary[Example, dict[tuple, Sample]] = WeakKeyDictionary()
        self._patches: WeakKeyDictionary[Sample, Patches] = WeakKeyDictionary()

    def __reduce__(self) -> tuple:
        return ExampleReader, (self._model, self._prepare)  # Weak references cannot be pickled.

    @cached_property
    def _describe(self) -> Describer:
        return Describer(self._model)

    @cached_property
    def _namer(self) -> Namer:
        can_look = has_siglip(self._model) and self._model.protocol.mode in ('whole', 'slide')
        return Namer(self._describe.everyday, Looks(self._model) if can_look else None)

    def read(
        self,
        examples: Mapping[str, Sequence[Shown]],
        select: Select,
        tile: int | None,
        bands: Sequence[int],
    ) -> dict[str, list[Sample]]:
        """Give each class's samples."""

        def read_one(name: str, number: int, example: Shown) -> Sample:
            if isinstance(example, Sample):
                return example
            known, key = self._samples.setdefault(example, {}), (tile, *bands)
            try:
                return known.get(key) or known.setdefault(
                    key, read_example(example, select, tile, bands)
                )
            except InputError as error:
                raise InputError(f'Example {number} of {name!r}: {error}') from error

        return {
            name: [read_one(name, number, one) for number, one in enumerate(own, 1)]
            for name, own in examples.items()
        }

    def add_to(self, query: Query, samples: Mapping[str, Sequence[Sample]]) -> Query:
        """Have a query of words score the samples too."""
        vocabulary = query.vocabulary
        if set(query.classes) <= {vocabulary.background}:  # The head would have nothing to choose.
            query = query.subset([])
        seen = {sample.hashes[0]: patches for sample, patches in self._patches.items()}
        for sample in (sample for own in samples.values() for sample in own):
            if (key := sample.hashes[0]) not in seen:
                view = self._model.protocol.whole_view(self._prepare(sample.pixels))
                seen[key] = self._describe(self._model.encode(view))
            self._patches[sample] = seen[key]
        by_index = {vocabulary.names.index(name): own for name, own in samples.items()}
        matcher = Matcher(self._describe, self._namer, by_index, seen, vocabulary.background)
        return replace(query, examples=matcher)
