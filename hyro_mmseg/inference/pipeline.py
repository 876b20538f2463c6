"""From a photo's features and a query to its label map. Every route takes these steps."""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from hyro_mmseg.inference.closer_look import choose_window, classes_to_look_for, merge_closer
from hyro_mmseg.inference.edges import refine_edges
from hyro_mmseg.inference.heads import widen_heads
from hyro_mmseg.inference.scores import (
    ClassTotal,
    LabelMap,
    drop_losing_classes,
    label_pixels,
    merge_prompts,
    resize,
)
from hyro_mmseg.inference.tiles import blend_tiles
from hyro_mmseg.models.decode_heads.base import Features, prominence
from hyro_mmseg.models.protocol import COARSE_SIDE, Protocol, ScoreMaps
from hyro_mmseg.models.query import Query
from hyro_mmseg.models.segmentor import Segmentor

_LEAST_IN_A_TILE = 0.1  # A class below this all over a tile counts as 0 there.
_TILE_VALUES = 2**26  # in the refined maps of all the tiles that are in memory


def label_features(
    model: Segmentor,
    features: Iterable[Features],
    photo: Tensor,
    query: Query,
    protocol: Protocol,
    size: tuple[int, int] | None = None,
    per_prompt: bool = False,
) -> LabelMap:
    """Score the features of each of the protocol's tiles, refine the scores, and label the photo.

    Args:
        photo: ``(3, H, W)``, as uint8 RGB or as the model's input.
        size: Of the label map; by default the photo's.
        per_prompt: Leave an unrefined softmax over the prompts, as the published protocol does.
    """
    own_size, num_classes = (photo.shape[1], photo.shape[2]), len(query.vocabulary)
    size, places = size or own_size, protocol.tiles(own_size)
    tiles = (
        score_prompts(model, one, place.of(photo), query, protocol)
        for one, place in zip(features, places, strict=True)
    )
    total = coarse = None
    scores: Iterable[ScoreMaps]
    if len(places) > 1:
        scaled = [place.scaled(own_size, size) for place in places]
        scores = blend_tiles(scaled, _score_tiles(tiles, photo, protocol))
    elif protocol.refine:
        coarse = look_closer(model, score_classes(next(tiles), protocol), photo, query, protocol)
        winners = drop_losing_classes(coarse)
        refined = refine_edges(winners, photo, longest_side=protocol.refine_side)
        scores = [widen_heads(refined, query.vocabulary)]
    else:  # Each prompt's own map is brought to full size.
        scores = next(tiles)
        has_synonyms = len(query.classes) > len(set(query.classes))
        if protocol.activation == 'softmax' and has_synonyms and not per_prompt:
            total = ClassTotal(query.classes)
            scores = total.watch(scores)

    result = label_pixels(scores, num_classes, size, protocol.keep_scores)

    if total:
        total.normalise(result)
    if coarse and result.scores is not None:  # A class that won nowhere is not refined.
        below_best = torch.nextafter(result.confidence, result.confidence.new_zeros(()))
        for index, one in zip(coarse.classes, coarse.maps, strict=True):
            if index not in winners.classes:
                result.scores[index] = resize(one[None], size)[0].minimum(below_best)
    return result


def score_prompts(
    model: Segmentor, features: Features, tile: Tensor, query: Query, protocol: Protocol
) -> Iterable[ScoreMaps]:
    """Decode the features of a photo or a tile into a map for each prompt, a few maps at a time."""
    if protocol.shortlist and protocol.shortlist < len(set(query.classes)):
        query = shortlist(features.levels[-1], query, protocol.shortlist)
    if query.examples is None:
        logits, classes = model.decode(features, query), query.classes
    else:
        words = model.decode(features, query) if query.classes else None
        logits, classes = query.examples(tile, features, words, query.classes)
    if protocol.mode == 'windows':
        size = tile.shape[1], tile.shape[2]
        return [_average_windows(logits.float(), classes, size, query, protocol)]
    return protocol.score_maps(logits, classes)


def score_classes(prompts: Iterable[ScoreMaps], protocol: Protocol) -> ScoreMaps:
    """Merge the prompts' maps into one coarse map for each class.

    A softmax is normalised again, so that a class's score does not fall with its number of prompts.
    """
    scores = merge_prompts(prompts, COARSE_SIDE)
    if protocol.activation == 'softmax':
        scores.maps.div_(scores.maps.sum(0))
    return scores


def look_closer(
    model: Segmentor, scores: ScoreMaps, photo: Tensor, query: Query, protocol: Protocol
) -> ScoreMaps:
    """If a class may be in the photo but is small, score that part again at twice the scale."""
    size, classes = (photo.shape[1], photo.shape[2]), classes_to_look_for(query.vocabulary)
    window = choose_window(scores, classes, size) if classes and protocol.mode == 'whole' else None
    if window is None:
        return scores
    part = F.interpolate(
        window.of(photo)[None], protocol.view_size, mode='bilinear', antialias=True
    )
    image = part[0].to(scores.maps)
    if photo.dtype == torch.uint8:
        image = model.normalise(image)
    features = model.encode(protocol.views(image))
    prompts = score_prompts(model, features, window.of(photo), query, protocol)
    return merge_closer(scores, score_classes(prompts, protocol), window, size)


def shortlist(dense: Tensor, query: Query, count: int) -> Query:
    """Keep the prompts of the ``count`` classes that the cost volume finds likeliest."""
    ranking = prominence(dense, query.text).argsort(descending=True, stable=True).tolist()
    kept = set(list(dict.fromkeys(query.classes[prompt] for prompt in ranking))[:count])
    return query.subset([prompt for prompt, index in enumerate(query.classes) if index in kept])


def _score_tiles(
    tiles: Iterable[Iterable[ScoreMaps]], photo: Tensor, protocol: Protocol
) -> Iterable[ScoreMaps]:
    """Give each tile's maps of the classes that it may show."""
    places = protocol.tiles((photo.shape[1], photo.shape[2]))
    budget = _TILE_VALUES // (2 * sum(place.top == 0 for place in places))  # for two rows
    for prompts, place in zip(tiles, places, strict=True):
        scores = drop_losing_classes(score_classes(prompts, protocol), _LEAST_IN_A_TILE)
        if protocol.refine:
            scores = refine_edges(scores, place.of(photo), budget, protocol.refine_side)
        yield scores


def _average_windows(
    logits: Tensor, classes: Sequence[int], size: tuple[int, int], query: Query, protocol: Protocol
) -> ScoreMaps:
    """Average the logits of sliding windows, as the training-free methods do, and score them."""
    windows = protocol.windows(size)
    total = logits.new_zeros(logits.shape[1], windows[-1].bottom, windows[-1].right)
    count = torch.zeros_like(total[0])
    for window, own in zip(windows, logits, strict=True):
        window.of(total).add_(resize(own, protocol.view_size))
        window.of(count).add_(1)
    total.div_(count)
    maps = total.softmax(0) if protocol.activation == 'softmax' else total.sigmoid_()
    if (background := query.vocabulary.background) is not None:
        _favour_background(maps, torch.tensor(classes, device=maps.device), background, protocol)
    return ScoreMaps(list(classes), maps)


def _favour_background(maps: Tensor, classes: Tensor, background: int, protocol: Protocol) -> None:
    """Zero the classes that win too few pixels, and let the background win all unsure pixels."""
    is_object = classes != background
    if protocol.min_area:
        areas = classes[maps.argmax(0)].flatten().bincount(minlength=len(classes))
        too_small = areas <= protocol.min_area * (areas.sum() - areas[background])
        maps[is_object & too_small[classes]] = 0
    maps[~is_object] = maps[~is_object].clamp(min=protocol.min_score)
