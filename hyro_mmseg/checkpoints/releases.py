"""The models that their authors released. The scores are quoted from the authors' READMEs."""

from typing import NamedTuple


class Release(NamedTuple):
    title: str
    config: str
    repo: str
    repo_type: str
    filename: str
    scores: dict[str, float]


def _scores(*row: float) -> dict[str, float]:
    return dict(zip(('ade847', 'pc459', 'ade150', 'pc59', 'voc20', 'voc20b'), row, strict=True))


RELEASES = {
    'hyro-b16': Release(
        'HyRo ViT-B/16', 'hyro-adapter_vit-b16_coco-stuff',
        'tmhoanggg/HyRo', 'model', 'model_base.pth',
        _scores(12.0, 18.9, 31.2, 57.3, 95.0, 76.7)),
    'catseg-b16': Release(
        'CAT-Seg ViT-B/16', 'catseg_vit-b16_coco-stuff',
        'hamacojr/CAT-Seg-weights', 'space', 'model_base.pth',
        _scores(12.0, 19.0, 31.8, 57.5, 94.6, 77.3)),
    'catseg-l14': Release(
        'CAT-Seg ViT-L/14', 'catseg_vit-l14_coco-stuff',
        'hamacojr/CAT-Seg-weights', 'space', 'model_large.pth',
        _scores(16.0, 23.8, 37.9, 63.3, 97.0, 82.5)),
}  # fmt: skip
