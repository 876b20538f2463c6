"""Measuring ``input_scale='auto'`` so that no split of the first batch changes it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from mmengine.dist import all_reduce
from mmengine.utils.dl_utils import has_batch_norm

from hyro_mmseg.models import HyRoNeck


@torch.no_grad()
def measure_input_scales(model: Any, batches: Sequence[Mapping]) -> None:
    """Give each unmeasured neck the least scale that any image of any process asks for."""
    necks = [m for m in model.modules() if isinstance(m, HyRoNeck) and not m.input_scales.all()]
    # BatchNorm depends on the split anyway, and gives other lengths outside training.
    if not necks or has_batch_norm(model):
        return
    initial = {neck: neck.input_scales.clone() for neck in necks}
    found: dict[HyRoNeck, list[torch.Tensor]] = {neck: [] for neck in necks}
    model.eval()
    for image in _one_by_one(batches):
        for neck in necks:
            neck.load_state_dict({'input_scales': initial[neck]}, strict=False)
        model(**model.data_preprocessor(image, True), mode='loss')
        for neck in necks:
            found[neck].append(neck.input_scales.clone())
    for neck in necks:
        least = torch.stack(found[neck]).amin(0)
        all_reduce(least, 'min')
        neck.load_state_dict({'input_scales': least}, strict=False)


def _one_by_one(batches: Sequence[Mapping]) -> Iterator[dict]:
    for batch in batches:
        for i in range(len(batch['inputs'])):
            yield {key: items[i : i + 1] for key, items in batch.items()}
