"""A folder of photos without labels, for distillation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.dataset import BaseDataset
from mmseg.registry import DATASETS

from hyro_mmseg._rasters.detection import is_tiff
from hyro_mmseg.datasets.source import IMAGE_SUFFIXES, list_inputs
from hyro_mmseg.datasets.transforms import FixedAugmentations
from hyro_mmseg.errors import InputError


@DATASETS.register_module()
class UnlabelledPhotos(BaseDataset):
    """Every photo in and below ``data_root/folder``, or below ``folder`` if that is absolute.

    Args:
        versions: The pipeline makes only this many random versions of each photo, so that a
            feature cache hits.
        bands: Those to show of the photos that are TIFFs.
        **kwargs: ``pipeline``, ``indices`` and the rest of ``BaseDataset``.
    """

    def __init__(
        self,
        folder: str | Path,
        data_root: str | Path = 'data',
        versions: int | None = None,
        bands: Sequence[int] = (),
        **kwargs: Any,
    ) -> None:
        self._bands = tuple(bands)
        if versions is not None:
            kwargs['pipeline'] = [FixedAugmentations(versions, kwargs.get('pipeline', ()))]
        if not (root := Path(data_root).expanduser() / Path(folder).expanduser()).is_dir():
            raise InputError(f'{root} is not a folder. It should hold photos to distil on.')
        found = list_inputs(root, IMAGE_SUFFIXES).values()
        self._paths = sorted(path for same_stem in found for path in same_stem)
        if not self._paths:
            raise InputError(f'{root} holds no photo ({", ".join(IMAGE_SUFFIXES)}).')
        super().__init__(**kwargs)

    def load_data_list(self) -> list[dict]:
        # Without the key, the runner would look for this data set's classes.
        return [
            {'img_path': str(path), 'vocabulary': None, 'bands': self._bands_of(path)}
            for path in self._paths
        ]

    def _bands_of(self, path: Path) -> tuple[int, ...]:
        return self._bands if self._bands and is_tiff(path) else ()
