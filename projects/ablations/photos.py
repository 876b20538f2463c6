"""Photos and prompts, loaded and put through the frozen towers once for all trials."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hyro_mmseg import PairedBackbone
from hyro_mmseg.datasets import OpenVocabDataset

_TEMPLATE = 'A photo of a {} in the scene'
_CLASS_BALANCE = 0.75
_AT_ONCE = 16
_LOAD = [{'type': 'LoadImage'}, {'type': 'LoadLabels'}]


@dataclass(frozen=True)
class Photos:
    """
    Attributes:
        pixels: Normalised RGB ``(P, 3, size, size)``, for a row that changes the image tower.
        dense: The frozen tower's embeddings of them, ``(P, D, grid, grid)``.
        labels: Class indices ``(H, W)`` for each.
        names, text: The classes, and their embeddings ``(K, D)``.
        class_weights: For training, a factor on each class's pixels.
    """

    pixels: Tensor
    dense: Tensor
    labels: Sequence[Tensor]
    names: tuple[str, ...]
    text: Tensor
    class_weights: Tensor | None

    def __len__(self) -> int:
        return len(self.labels)


def crops_of(
    towers: PairedBackbone, data_root: str, indices: Sequence[int], versions: int
) -> Photos:
    """``versions`` random crops of each of those COCO train photos, with a label for each patch."""
    size = towers.image_size
    pipeline = [
        *_LOAD,
        {'type': 'ResizeShortSide', 'size': (size, size * 5 // 3)},
        {'type': 'RandomCrop', 'crop_size': (size, size)},
        {'type': 'RandomFlip', 'prob': 0.5},
    ]
    dataset = OpenVocabDataset(
        'coco-stuff',
        'train',
        data_root,
        class_balance=_CLASS_BALANCE,
        indices=list(indices),
        pipeline=pipeline,
    )
    return _extract(towers, dataset, versions, towers.grid_size)


def views_of(
    towers: PairedBackbone,
    data_root: str,
    benchmark: str,
    split: str,
    indices: Sequence[int],
    label_size: int | None,
) -> Photos:
    """Those photos of a split, each whole, with labels at full size or thinned to a square."""
    pipeline = [_LOAD[0], {'type': 'ResizeShortSide', 'size': towers.image_size}, _LOAD[1]]
    dataset = OpenVocabDataset(
        benchmark, split, data_root, indices=list(indices), pipeline=pipeline
    )
    return _extract(towers, dataset, 1, label_size)


@torch.no_grad()
def _extract(
    towers: PairedBackbone, dataset: OpenVocabDataset, versions: int, label_size: int | None
) -> Photos:
    device = next(towers.parameters()).device
    images, labels = [], []
    for index in list(range(len(dataset))) * versions:
        sample = dataset[index]
        rgb = torch.from_numpy(sample['img'][..., ::-1].copy()).movedim(-1, 0)[None].float()
        images.append(F.interpolate(rgb, (towers.image_size,) * 2, mode='bilinear'))
        ids = torch.from_numpy(sample['gt_seg_map'].astype('int32'))
        if label_size:
            ids = F.interpolate(ids[None, None].float(), label_size, mode='nearest-exact')[0, 0]
        labels.append(ids.int().to(device))

    mean, std = (torch.tensor(x, device=device).view(3, 1, 1) for x in (towers.mean, towers.std))
    pixels = torch.cat(images).to(device).sub_(mean).div_(std)
    weights = dataset.get_data_info(0).get('class_weights')
    return Photos(
        pixels,
        torch.cat([towers(batch)[-1] for batch in pixels.split(_AT_ONCE)]),
        labels,
        dataset.vocabulary.names,
        towers.encode_text([_TEMPLATE.format(prompt) for prompt in dataset.vocabulary.prompts]),
        None if weights is None else torch.tensor(weights, device=device),
    )
