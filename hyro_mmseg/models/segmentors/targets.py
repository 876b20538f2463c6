"""From a training sample to what a head is asked and what it should answer."""

from dataclasses import dataclass, replace

import torch
from mmseg.structures import SegDataSample
from torch import Tensor

from hyro_mmseg.errors import InputError
from hyro_mmseg.vocabulary import IGNORE_INDEX, Vocabulary


@dataclass(frozen=True)
class Target:
    """
    Attributes:
        labels: ``(1, H, W)`` indices into the kept classes, or ``IGNORE_INDEX``.
        kept: Whether each class of the vocabulary is one of them.
        prompts: Indices of the vocabulary's prompts that ask for those classes.
        votes: The class of each of ``prompts``.
        class_weights: A factor on each class's pixels, if the data set balances its classes.
    """

    labels: Tensor
    kept: Tensor
    prompts: Tensor
    votes: Tensor
    class_weights: Tensor | None

    @classmethod
    def of(cls, sample: SegDataSample, vocabulary: Vocabulary, ignore_index: int) -> 'Target':
        """The target over the whole vocabulary."""
        labels = sample.gt_sem_seg.data
        ignored = (labels == ignore_index) | (labels == IGNORE_INDEX)
        if ignore_index != IGNORE_INDEX and len(vocabulary) <= 255:
            ignored |= labels == 255  # MMSeg's transforms pad with it, whatever a data set ignores.
        if len(stray := labels[~ignored & ((labels < 0) | (labels >= len(vocabulary)))]):
            raise InputError(
                f'{sample.get("seg_map_path", "A label map")} has the id {int(stray[0])}, but '
                f'there are {len(vocabulary)} classes and ignored pixels are {ignore_index}.'
            )
        votes = labels.new_tensor(vocabulary.votes)
        weights = sample.get('class_weights')
        return cls(
            labels.masked_fill(ignored, IGNORE_INDEX),
            labels.new_ones(len(vocabulary), dtype=torch.bool),
            torch.arange(len(votes), device=labels.device),
            votes,
            None if weights is None else torch.as_tensor(weights, device=labels.device),
        )

    @property
    def num_classes(self) -> int:
        return int(self.kept.sum())

    def sample_classes(self, absent: int, seed: int | None = None) -> 'Target':
        """Keep the classes in the picture, and ``absent`` of the others drawn at random.

        With the sample's own ``seed``, the draw does not depend on the rest of its batch.
        """
        kept = self._present()
        kept[_draw(~kept, absent, seed)] = True
        return self._narrowed(kept[self.votes])

    def top_prompts(
        self, ranks: Tensor, count: int, random: int = 0, seed: int | None = None
    ) -> 'Target':
        """Keep the top prompt of each class in the picture, and fill up to ``count`` by rank.

        Then add ``random`` of the others, drawn as in :meth:`sample_classes`.
        """
        tops = ranks.new_full(self.kept.shape, -torch.inf).scatter_reduce(
            0, self.votes, ranks, 'amax'
        )
        asked = self._present()[self.votes] & (ranks == tops[self.votes])
        asked[ranks.masked_fill(asked, torch.inf).argsort(descending=True)[:count]] = True
        if random:
            asked[_draw(~asked, random, seed)] = True
        return self._narrowed(asked)

    def as_whole(self) -> 'Target':
        """The same target for a vocabulary that has only the kept classes and prompts."""
        prompts = torch.arange(len(self.prompts), device=self.prompts.device)
        return replace(self, kept=self.kept[self.kept], prompts=prompts)

    @torch.compiler.disable
    def class_logits(self, logits: Tensor) -> Tensor:
        """Give each class its best prompt's logit: ``(1, prompts, h, w)`` to classes."""
        if len(self.votes) == self.num_classes:
            return logits[:, self.votes.argsort()]
        index = self.votes.view(1, -1, 1, 1).expand_as(logits)
        best = logits.new_full((1, self.num_classes, *logits.shape[2:]), -torch.inf)
        return best.scatter_reduce(1, index, logits, 'amax')

    def _present(self) -> Tensor:
        return self.labels[self.labels != IGNORE_INDEX].bincount(minlength=len(self.kept)) > 0

    def _narrowed(self, asked: Tensor) -> 'Target':
        """From the whole vocabulary to the prompts where ``asked`` is true, and their classes."""
        kept = torch.zeros_like(self.kept).index_fill_(0, self.votes[asked], True)
        renumbered, labelled = kept.cumsum(0) - 1, self.labels != IGNORE_INDEX
        return Target(
            renumbered[self.labels * labelled].where(labelled, IGNORE_INDEX),
            kept,
            self.prompts[asked],
            renumbered[self.votes[asked]],
            None if self.class_weights is None else self.class_weights[kept],
        )


def _draw(candidates: Tensor, count: int, seed: int | None) -> Tensor:
    """Up to ``count`` random indices at which ``candidates`` is true."""
    generator = None if seed is None else torch.Generator().manual_seed(seed)
    indices = candidates.nonzero()[:, 0]
    return indices[torch.randperm(len(indices), generator=generator)[:count]]
