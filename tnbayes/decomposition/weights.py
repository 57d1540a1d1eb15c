"""From the `mask` and `weights` that users pass to one weight for each cell."""

from types import ModuleType
from typing import Any

import numpy as np

from tnbayes.backend import Array, as_array, move
from tnbayes.backend.arrays import is_dask
from tnbayes.tensor.sparse import is_sparse


def marks(shape: tuple[int, ...], rule: str, **given: Any) -> dict[str, Any]:
    """Those of the `mask` and the `weights` that are given, each with an axis for every mode. No value is read."""
    arrays = {}
    for name, array in given.items():
        if array is None:
            continue
        if is_sparse(array):
            raise TypeError(f"{name} must be a dense array, with {rule}. See also absent='missing'.")
        array = array if np.ma.isMaskedArray(array) or is_dask(array) else as_array(array)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold real numbers or booleans, got an array of {array.dtype}.")
        if array.ndim > len(shape) or any(
            n not in (1, m) for n, m in zip(array.shape[::-1], shape[::-1], strict=False)
        ):
            raise ValueError(f"{name} has shape {array.shape}, but must have {rule}, {shape}, or broadcast to it.")
        arrays[name] = array[(None,) * (len(shape) - array.ndim)]
    return arrays


def cell_weights(tensor: Array, marks: dict[str, Any], xp: ModuleType) -> Array | None:
    """The product of the `marks` and the cells that a masked array does not hide, if there is any of these."""
    result = ~move(np.ma.getmaskarray(tensor), xp) if np.ma.isMaskedArray(tensor) else None
    for name, given in marks.items():
        array = move(as_array(given.filled(0) if np.ma.isMaskedArray(given) else given), xp)
        if name == "mask" and array.dtype != bool:
            if ((array != 0) & (array != 1)).any():
                raise ValueError("mask must be 1 for observed cells and 0 for missing ones. Pass others as weights.")
            array = array != 0
        elif array.dtype != bool and not (array.min() >= 0 and array.max() < np.inf):
            raise ValueError("weights must be finite and not negative. A missing cell has weight 0.")
        result = array if result is None else result * array
    return None if result is None else xp.broadcast_to(result, tensor.shape)
