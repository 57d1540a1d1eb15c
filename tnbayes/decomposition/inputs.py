"""From the arrays that users pass to `Observations`, on the device that will do the work."""

import math
import mmap
from types import ModuleType
from typing import Any

import numpy as np

from tnbayes import checks
from tnbayes.backend import Array, as_array, move, namespace, require_memory, select
from tnbayes.backend.arrays import is_dask
from tnbayes.backend.threads import Workers
from tnbayes.decomposition.blocked import Blocked
from tnbayes.decomposition.dense import Dense
from tnbayes.decomposition.observations import Observations
from tnbayes.decomposition.sparse import Sparse
from tnbayes.decomposition.weights import cell_weights, marks
from tnbayes.tensor.sparse import is_sparse, sum_repeats

LARGEST_COPY = 2**27  # bytes. A memory-mapped tensor that would take more is read in tiles


def observe(
    tensor: Any,
    mask: Any,
    weights: Any,
    absent: str | None,
    width: int,
    workers: Workers,
    *,
    batched: bool = False,
    als_rank: int | None = None,
) -> tuple[Observations, ModuleType]:
    """The observations, and the array module that results go back to.

    `width` is the multiply-adds for each cell. The observations are `Stored`, unless `als_rank` says that they serve
    only ALS at that rank.
    """
    if absent is not None:
        checks.choice("absent", absent, ("zero", "missing"))
    if is_sparse(tensor):
        if batched:
            raise TypeError("tensors must be dense. Call parafac on each sparse tensor.")
        return _sparse(tensor, mask, weights, absent, width, workers)
    if absent == "missing":
        raise ValueError("absent is for sparse tensors. In a dense one, mark missing cells by NaN or by mask.")
    name = "tensors" if batched else "tensor"
    tensor = _on_cluster(name, tensor, als_rank) if is_dask(tensor) else _dense(name, tensor)
    _check_shape(name, tensor.shape, 3 if batched else 2)
    home, dtype = namespace(tensor), _precision(name, tensor.dtype)
    given = marks(tensor.shape, "the tensor's shape", mask=mask, weights=weights)
    n_copies = 6 if given or np.ma.isMaskedArray(tensor) else 3  # with the workspace
    xp = np if is_dask(tensor) else select(tensor.size * width, tensor, n_bytes=n_copies * tensor.size * dtype.itemsize)
    is_large = tensor.size * dtype.itemsize > LARGEST_COPY
    if als_rank and (is_dask(tensor) or (xp is np and is_large and _is_mapped(tensor))):
        return Blocked(tensor, given, dtype, als_rank, workers), home
    if xp is not home or dtype != tensor.dtype:
        require_memory(tensor.size * dtype.itemsize, xp, f"A {dtype} copy of {name}", "Use float32, or a part of it.")
    tensor, weights = move(as_array(tensor), xp, dtype), cell_weights(tensor, given, xp)
    if not batched:
        tensor, weights = tensor[None], None if weights is None else weights[None]
    return Dense(tensor, weights, workers), home


def _on_cluster(name: str, tensor: Any, als_rank: int | None) -> Any:
    if not als_rank:
        raise TypeError(
            f"{name} is a Dask collection, which only parafac, non_negative_parafac and project take, with "
            "solver='als'. If it fits in memory, pass its `.compute()`."
        )
    if not hasattr(tensor, "to_delayed") or not isinstance(tensor._meta, np.ndarray):
        raise TypeError(f"{name} must be a Dask array of NumPy blocks. Of an xarray object, pass its `.data`.")
    if math.isnan(tensor.size):
        raise ValueError(f"The chunks of {name} have unknown sizes. Call its `compute_chunk_sizes()` first.")
    return tensor


def _is_mapped(array: Any) -> bool:
    """Whether the array's memory is a file's. Its class does not tell: views lose that, and copies keep it."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.obj if isinstance(array, memoryview) else array.base
    return isinstance(array, mmap.mmap)


def _dense(name: str, tensor: Any) -> Array:
    """An array, or a masked one."""
    if isinstance(tensor, list | tuple) and tensor and all(hasattr(item, "shape") for item in tensor):
        if len(shapes := {item.shape for item in tensor}) > 1:
            raise ValueError(f"The items of {name} must all have one shape, got {sorted(shapes)}.")
        if any(map(is_sparse, tensor)):
            raise TypeError(f"The items of {name} must be dense. Call parafac on each sparse tensor.")
        tensor = (np.ma if any(map(np.ma.isMaskedArray, tensor)) else namespace(*tensor)).stack(tensor)
    try:
        return tensor if np.ma.isMaskedArray(tensor) else as_array(tensor)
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
    given = marks(x.shape, "one value for each stored entry of a sparse tensor", mask=mask, weights=weights)
    w = cell_weights(x, given, xp)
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
