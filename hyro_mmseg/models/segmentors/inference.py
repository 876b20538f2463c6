"""The steps from an image's features to its label map, which every caller shares.

::

    protocol.views -> model.encode -> model.score_maps -> refine_edges -> label_pixels
                                                        (for each tile)   or blend_tiles
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from hyro_mmseg.models.segmentors.edges import COARSE_SIDE, refine_edges
from hyro_mmseg.models.segmentors.labelling import (
    LabelMap,
    ScoreMaps,
    best_of_each_class,
    contenders,
    label_pixels,
    resize,
)
from hyro_mmseg.models.segmentors.protocol import Protocol
from hyro_mmseg.models.segmentors.tiles import Tile, blend_tiles
from hyro_mmseg.vocabulary import Vocabulary

_LEAST_IN_A_TILE = 0.1  # A class below this all over a tile counts as 0 there.
_TILE_VALUES = 2**26  # in the refined maps of all the tiles that are held


def label_photo(
    score_maps: Callable[[Tile], Iterable[ScoreMaps]],
    photo: Tensor,
    vocabulary: Vocabulary,
    protocol: Protocol,
    size: tuple[int, int] | None = None,
    by_prompt: bool = False,
) -> LabelMap:
    """Label a photo from the score maps of each of the protocol's tiles, or of the whole.

    Args:
        photo: ``(3, H, W)`` of any type and range. Only its size and its edges are used.
        size: Of the label map; by default the photo's.
        by_prompt: Leave an unrefined softmax over the prompts, not over the classes.
    """
    own_size = (photo.shape[1], photo.shape[2])
    size, tiles = size or own_size, protocol.tiles(own_size)
    if len(tiles) > 1:
        # About two rows of tiles are held at once.
        budget = _TILE_VALUES // (2 * sum(tile.top == 0 for tile in tiles))

        def scores_of(index: int) -> ScoreMaps:
            scores = contenders(class_scores(score_maps(tiles[index]), protocol), _LEAST_IN_A_TILE)
            return (
                refine_edges(scores, tiles[index].of(photo), budget) if protocol.refine else scores
            )

        placed = [tile.scaled(own_size, size) for tile in tiles]
        return blend_tiles(placed, scores_of, len(vocabulary), protocol.keep_scores)
    if not protocol.refine:
        normalise = protocol.activation == 'softmax' and not by_prompt
        return label_pixels(score_maps(tiles[0]), vocabulary, size, protocol.keep_scores, normalise)

    coarse = class_scores(score_maps(tiles[0]), protocol)
    refined = refine_edges(contenders(coarse), photo)
    result = label_pixels([refined], vocabulary, size, protocol.keep_scores)
    if result.scores is not None:  # A class that wins nowhere is not refined, and still loses.
        below_best = torch.nextafter(result.confidence, result.confidence.new_zeros(()))
        for index, one in zip(*coarse, strict=True):
            if index not in refined.classes:
                result.scores[index] = resize(one[None], size)[0].minimum(below_best)
    return result


def class_scores(score_maps: Iterable[ScoreMaps], protocol: Protocol) -> ScoreMaps:
    """Gather the prompts' maps into one small map for each class."""
    return best_of_each_class(score_maps, COARSE_SIDE, protocol.activation == 'softmax')
