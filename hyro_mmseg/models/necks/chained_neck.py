"""Several necks in the one place that a segmentor has for a neck."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.model import Sequential
from mmseg.registry import MODELS

from hyro_mmseg.errors import InputError


@MODELS.register_module()
class ChainedNeck(Sequential):
    """Run ``necks``, a list of configs, one after another. They are named ``0``, ``1`` and so on.

    It also loads the checkpoint of a model that had just one of them as its neck.
    """

    def __init__(self, necks: Sequence[Mapping], init_cfg: dict | None = None) -> None:
        if isinstance(necks, Mapping) or not necks:
            raise InputError(f'ChainedNeck takes a list of neck configs, not {necks!r}.')
        super().__init__(*(MODELS.build(neck) for neck in necks), init_cfg=init_cfg)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        # MMEngine would only warn of the old names, and leave a trained neck at random weights.
        given = {key.removeprefix(prefix) for key in state_dict if key.startswith(prefix)}
        owners = [name for name, neck in self.named_children() if given <= set(neck.state_dict())]
        if given and owners[1:]:
            raise InputError(
                f"The checkpoint's neck fits necks {' and '.join(owners)} of the chain. Rename its "
                f'keys from {prefix}* to {prefix}{owners[0]}.* or {prefix}{owners[1]}.*.'
            )
        for key in given if owners else ():
            state_dict[f'{prefix}{owners[0]}.{key}'] = state_dict.pop(prefix + key)
        super()._load_from_state_dict(state_dict, prefix, *args)
