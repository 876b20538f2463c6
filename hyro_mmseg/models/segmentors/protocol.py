"""How an image is cut into views for testing, and how their logits become labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from hyro_mmseg.errors import InputError
from hyro_mmseg.vocabulary import Vocabulary

_VALUES_AT_ONCE = 2**22


def _resize(maps: Tensor, size: int | tuple[int, int]) -> Tensor:
    return F.interpolate(maps, size, mode='bilinear')


@dataclass(frozen=True)
class Protocol:
    """The segmentor's ``test_cfg``.

    Attributes:
        mode: ``'five_views'`` is the published protocol: the four corner windows of the image
            squashed to a square canvas, and the whole image. ``'whole'`` is the last alone.
        view_size, canvas_size: Sides of a view and of the canvas.
        activation: ``'sigmoid'`` or ``'softmax'``, taken before the views are averaged.
        flip: Also average with the mirror image of each view.
        keep_scores: Also return each class's scores, at the cost of ``4 K H W`` bytes.
    """

    activation: str
    mode: str = 'five_views'
    view_size: int = 384
    canvas_size: int = 640
    flip: bool = False
    keep_scores: bool = False

    def __post_init__(self) -> None:
        for name, choices in (
            ('mode', ('five_views', 'whole')),
            ('activation', ('sigmoid', 'softmax')),
        ):
            if getattr(self, name) not in choices:
                raise InputError(
                    f'test_cfg.{name} is one of {choices}, not {getattr(self, name)!r}.'
                )
        if self._windows and not self.view_size <= self.canvas_size <= 2 * self.view_size:
            raise InputError(
                f'Four windows of test_cfg.view_size={self.view_size} cannot cover '
                f'test_cfg.canvas_size={self.canvas_size}.'
            )

    def __str__(self) -> str:
        views = f'the whole image at {self.view_size} px'
        if self._windows:
            views += f' and its four corners at {self.canvas_size} px'
        return f'{self.mode}: {views}{", each mirrored too" * self.flip}; {self.activation} scores'

    @property
    def _windows(self) -> list[tuple[slice, slice]]:
        spans = slice(self.view_size), slice(self.canvas_size - self.view_size, None)
        return list(product(spans, spans)) if self.mode == 'five_views' else []

    def views(self, image: Tensor) -> Tensor:
        """Cut ``(3, H, W)`` into ``(V, 3, view_size, view_size)``."""
        views = [_resize(image[None], self.view_size)]
        if self._windows:
            canvas = _resize(image[None], self.canvas_size)
            views += [canvas[..., rows, columns] for rows, columns in self._windows]
        if self.flip:
            views += [view.flip(-1) for view in views]
        return torch.cat(views)

    def decide(
        self, logits: Tensor, vocabulary: Vocabulary, size: tuple[int, int]
    ) -> tuple[Tensor, Tensor | None]:
        """Labels ``(H, W)``, and scores ``(K, H, W)`` if kept, from logits ``(V, prompts, h, w)``.

        Only a running best is held at full size. A tie goes to the earlier prompt.
        """
        best = logits.new_full(size, -torch.inf, dtype=torch.float32)
        labels = torch.zeros_like(best, dtype=torch.long)
        scores = best.new_zeros(len(vocabulary), *size) if self.keep_scores else None
        maps = (score for chunk in self._scores(logits) for score in self._fuse(chunk))
        for vote, score in zip(vocabulary.votes, maps, strict=True):
            score = _resize(score[None, None], size)[0, 0]
            labels.masked_fill_(score > best, vote)
            torch.maximum(best, score, out=best)
            if scores is not None:
                torch.maximum(scores[vote], score, out=scores[vote])
        return labels, scores

    def _scores(self, logits: Tensor) -> Iterator[Tensor]:
        """The views' scores at ``view_size``, a few prompts at a time."""
        step = max(1, _VALUES_AT_ONCE // (len(logits) * self.view_size**2))

        def chunks() -> Iterator[Tensor]:
            return (_resize(c.float().contiguous(), self.view_size) for c in logits.split(step, 1))

        if self.activation == 'sigmoid':
            return (chunk.sigmoid_() for chunk in chunks())
        total = logits.new_tensor(-torch.inf, dtype=torch.float32)
        for chunk in chunks():
            total = torch.logaddexp(total, chunk.logsumexp(1, keepdim=True))
        return (chunk.sub_(total).exp_() for chunk in chunks())

    def _fuse(self, scores: Tensor) -> Tensor:
        """Average the views ``(V, n, view_size, view_size)`` into one map for each prompt."""
        if self.flip:
            plain, mirrored = scores.chunk(2)
            scores = (plain + mirrored.flip(-1)) / 2
        if not self._windows:
            return scores[0]
        whole = _resize(scores[:1], self.canvas_size)[0]
        tiled, count = torch.zeros_like(whole), torch.zeros_like(whole[0])
        for (rows, columns), window in zip(self._windows, scores[1:], strict=True):
            tiled[:, rows, columns] += window
            count[rows, columns] += 1
        return tiled.div_(count).add_(whole).div_(2)
