"""From the arrays that users pass to `Observations`, on the device that will do the work."""

import math
from types import ModuleType
from typing import Any

import numpy as np

from tnbayes import checks
from tnbayes.backend import Array, as_array, move, namespace, require_memory, select
from tnbayes.backend.threads import Workers
from tnbayes.decomposition.dense import Dense
from tnbayes.decomposition.observations import Observations
from tnbayes.decomposition.sparse import Sparse
from tnbayes.tensor.sparse import sum_repeats


def is_sparse(tensor: Any) -> bool:
    """SciPy's and pydata's sparse arrays have `asformat`. Anything else with `coords` must have `data` and `shape`."""
    return hasattr(tensor, "asformat") or (hasattr(tensor, "coords") and not hasattr(tensor, "__array__"))


def observe(
    tensor: Any, mask: Any, weights: Any, absent: str | None, width: int, workers: Workers, *, batched: bool = False
) -> tuple[Observations, ModuleType]:
    """The observations, and the array module that results go back to. `width` is the multiply-adds for each cell."""
    if absent is not None:
        checks.choice("absent", absent, ("zero", "missing"))
    if is_sparse(tensor):
        if batched:
            raise TypeError("tensors must be dense. Call parafac on each sparse tensor.")
        return _sparse(tensor, mask, weights, absent, width, workers)
    if absent == "missing":
        raise ValueError("absent is for sparse tensors. In a dense one, mark missing cells by NaN or by mask.")
    name = "tensors" if batched else "tensor"
    tensor, hidden = _dense(name, tensor)
    _check_shape(name, tensor.shape, 3 if batched else 2)
    home, dtype = namespace(tensor), _precision(name, tensor.dtype)
    n_copies = 3 if mask is None and weights is None and hidden is None else 6  # with the workspace
    xp = select(tensor.size * width, tensor, n_bytes=n_copies * tensor.size * dtype.itemsize)
    if xp is not home or dtype != tensor.dtype:
        require_memory(tensor.size * dtype.itemsize, xp, f"A {dtype} copy of {name}", "Use float32, or a part of it.")
    tensor, weights = move(tensor, xp, dtype), _weights(tensor.shape, mask, weights, hidden, xp, "the tensor's shape")
    if not batched:
        tensor, weights = tensor[None], None if weights is None else weights[None]
    return Dense(tensor, weights, workers), home


def _dense(name: str, tensor: Any) -> tuple[Array, Array | None]:
    """The array, and the cells that a masked array hides."""
    if isinstance(tensor, list | tuple) and tensor and all(hasattr(item, "shape") for item in tensor):
        if len(shapes := {item.shape for item in tensor}) > 1:
            raise ValueError(f"The items of {name} must all have one shape, got {sorted(shapes)}.")
        if any(map(is_sparse, tensor)):
            raise TypeError(f"The items of {name} must be dense. Call parafac on each sparse tensor.")
        tensor = (np.ma if any(map(np.ma.isMaskedArray, tensor)) else namespace(*tensor)).stack(tensor)
    if np.ma.isMaskedArray(tensor):
        return np.asarray(tensor.data), np.ma.getmaskarray(tensor)
    try:
        return as_array(tensor), None
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers. {error}") from None


def _sparse(
    tensor: Any, mask: Any, weights: Any, absent: str | None, width: int, workers: Workers
) -> tuple[Observations, ModuleType]:
    fill = getattr(tensor, "fill_value", 0)  # pydata/sparse
    if fill == fill and fill != 0 and absent != "missing":
        raise ValueError(f"tensor has fill_value {fill}. It must be 0, or NaN for cells that are not observed.")
    zeros = fill == 0 if absent is None else absent == "zero"
    tensor = tensor.asformat("coo") if hasattr(tensor, "asformat") else tensor
    shape, home = tuple(map(int, tensor.shape)), namespace(tensor.data)
    _check_shape("tensor", shape, 2)
    if sum(shape) >= 2**31:
        raise ValueError(
            f"The sizes of tensor's modes must add up to less than 2^31, got {shape}. Number them densely."
        )
    n_indices = len(tensor.data) * len(shape)  # the entries are held once for each mode
    xp = select(n_indices * width, tensor.data, n_bytes=n_indices * (4 * len(shape) + 32))
    x = move(tensor.data, xp, _precision("tensor", tensor.data.dtype))
    w = _weights(x.shape, mask, weights, None, xp, "one value for each stored entry of a sparse tensor")
    indices = xp.stack([move(index, xp, np.int32) for index in tensor.coords])
    if len(x) == 0:
        indices, x, w = xp.zeros((len(shape), 1), np.int32), xp.full(1, 0 if zeros else np.nan, x.dtype), None
    if (indices.min(axis=1) < 0).any() or (indices.max(axis=1) >= xp.asarray(shape)).any():
        raise ValueError(f"tensor has coordinates outside its shape, {shape}.")
    if w is None and xp.isfinite(x).all():
        indices, (x,) = sum_repeats(shape, indices, x[None])
    else:  # entries that repeat a cell add up, and take their mean weight
        w = xp.where(xp.isnan(x), 0, 1.0 if w is None else w)
        if xp.isinf(x := xp.where(w > 0, x, 0)).any():
            raise ValueError("tensor holds infinite values. Set them to NaN to skip them.")
        indices, (sums, w, count) = sum_repeats(shape, indices, xp.stack([x, w, xp.ones_like(w)]))
        x, w = sums.astype(x.dtype), (w / count).real
    return Sparse(shape, indices, xp.ascontiguousarray(x), w, bool(zeros), workers), home


def _check_shape(name: str, shape: tuple[int, ...], least: int) -> None:
    if len(shape) < least or math.prod(shape) == 0:
        raise ValueError(f"{name} must have at least {least} axes, none of them empty; got shape {shape}.")


def _precision(name: str, dtype: np.dtype) -> np.dtype:
    if dtype.kind not in "biufc":
        raise TypeError(f"{name} must hold numbers, got an array of {dtype}.")
    if dtype.kind == "c":
        return np.dtype(np.complex64 if dtype.itemsize == 8 else np.complex128)
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)


def _weights(shape: tuple[int, ...], mask: Any, weights: Any, hidden: Any, xp: ModuleType, rule: str) -> Array | None:
    """The product of the mask, the weights and the cells that are not hidden, if any is given."""
    result = None if hidden is None else ~move(hidden, xp)
    for name, given in (("mask", mask), ("weights", weights)):
        if given is None:
            continue
        if is_sparse(given):
            raise TypeError(f"{name} must be a dense array, with {rule}. See also absent='missing'.")
        array = as_array(given.filled(0) if np.ma.isMaskedArray(given) else given)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold real numbers or booleans, got an array of {array.dtype}.")
        if array.ndim > len(shape) or any(
            n not in (1, m) for n, m in zip(array.shape[::-1], shape[::-1], strict=False)
        ):
            raise ValueError(f"{name} has shape {array.shape}, but must have {rule}, {shape}, or broadcast to it.")
        array = move(array, xp)
        if name == "mask" and array.dtype != bool:
            if ((array != 0) & (array != 1)).any():
                raise ValueError("mask must be 1 for observed cells and 0 for missing ones. Pass others as weights.")
            array = array != 0
        elif array.dtype != bool and not (array.min() >= 0 and array.max() < np.inf):
            raise ValueError("weights must be finite and not negative. A missing cell has weight 0.")
        result = array if result is None else result * array
    return None if result is None else xp.broadcast_to(result, shape)
