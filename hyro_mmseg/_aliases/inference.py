"""Released inference functions whose arguments have changed, written on today's steps."""

from collections.abc import Callable, Iterable

from torch import Tensor

from hyro_mmseg._inference import pipeline, prompts
from hyro_mmseg._inference.maps import LabelMap, ScoreMaps
from hyro_mmseg._inference.protocol import Protocol
from hyro_mmseg._inference.tiles import Tile
from hyro_mmseg._inference.tiles import blend_tiles as _blend_tiles
from hyro_mmseg.vocabulary import Vocabulary


def label_photo(
    score_maps: Callable[[Tile], Iterable[prompts.PromptScores]],
    photo: Tensor,
    vocabulary: Vocabulary,
    protocol: Protocol,
    size: tuple[int, int] | None = None,
    by_prompt: bool = False,
) -> LabelMap:
    own_size = (photo.shape[1], photo.shape[2])
    places = protocol.tiles(own_size)
    if by_prompt and len(places) == 1 and not protocol.refine:
        maps = score_maps(places[0])
        return label_pixels(maps, vocabulary, size or own_size, protocol.keep_scores)
    return pipeline.label_photo(map(score_maps, places), photo, vocabulary, protocol, size)


def label_pixels(
    groups: Iterable[prompts.PromptScores],
    vocabulary: Vocabulary,
    size: tuple[int, int],
    keep_scores: bool = False,
    normalise: bool = False,
) -> LabelMap:
    if normalise:
        return pipeline.label_unrefined(
            groups, vocabulary, Protocol('softmax', keep_scores=keep_scores), size
        )
    return prompts.label_by_best_prompt(groups, vocabulary, size, keep_scores)[0]


def best_of_each_class(
    groups: Iterable[prompts.PromptScores], longest_side: int, normalise: bool
) -> ScoreMaps:
    classes, maps = prompts.merge_prompts(groups, longest_side)
    return ScoreMaps(classes, maps / maps.sum(0) if normalise else maps)


def blend_tiles(
    tiles: list[Tile],
    scores_of: Callable[[int], ScoreMaps],
    num_classes: int,
    keep_scores: bool = False,
) -> LabelMap:
    return _blend_tiles(tiles, map(scores_of, range(len(tiles))), num_classes, keep_scores)
