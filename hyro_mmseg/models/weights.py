"""Comparing a set of weights with the model that they are meant for."""

from collections.abc import Collection, Mapping

from torch import Tensor

from hyro_mmseg.errors import first_few


def describe_mismatch(
    expected: Mapping[str, Tensor], given: Mapping[str, Tensor], optional: Collection[str] = ()
) -> str:
    """Name the keys that are missing (``optional`` ones apart), unexpected or wrongly shaped.

    The result is empty when the weights fit.
    """
    shapes = {key: tuple(getattr(value, 'shape', ())) for key, value in given.items()}
    faults = {
        'missing': [key for key in expected if key not in given and key not in optional],
        'unexpected': [key for key in given if key not in expected],
        'wrong shape': [
            f'{key} is {shapes[key]} instead of {tuple(value.shape)}'
            for key, value in expected.items()
            if key in given and shapes[key] != tuple(value.shape)
        ],
    }
    return '; '.join(f'{kind}: {first_few(keys)}' for kind, keys in faults.items() if keys)
