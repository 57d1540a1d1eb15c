"""Telling NumPy arrays from CuPy arrays, and moving between them."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

type Array = Any
"""A NumPy or a CuPy array. Throughout the package, `xp` names the module that it belongs to."""


def namespace(*arrays: Any) -> ModuleType:
    """`cupy` if any argument is on the GPU, else `numpy`."""
    cupy = sys.modules.get("cupy")  # nothing can be a CuPy array before CuPy is imported
    device_array = getattr(cupy, "ndarray", ())
    return cupy if cupy and any(isinstance(array, device_array) for array in arrays) else np


def is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__")


def scipy_module(name: str, xp: ModuleType) -> ModuleType:
    """`scipy.<name>`, or CuPy's counterpart of it."""
    return import_module(f"scipy.{name}" if xp is np else f"cupyx.scipy.{name}")


def to_numpy(array: Any) -> np.ndarray:
    """The array on the host, copied only if it is on the GPU."""
    return as_array(array) if namespace(array) is np else array.get()


def move(array: Any, xp: ModuleType, dtype: Any = None) -> Array:
    """The array on the device of `xp`, copied only if its device or type changes."""
    return xp.asarray(to_numpy(array) if xp is np else array, dtype=dtype)


def as_array(array: Any) -> Array:
    """An array of whatever the argument holds, on the device where it is."""
    if type(array) is np.ndarray:
        return array
    if is_dask(array):
        raise TypeError("A Dask collection is not taken here. If it fits in memory, call its compute() first.")
    return namespace(array).asarray(array)


def as_float(name: str, array: Any) -> Array:
    """Like `as_array`, with integers and booleans made float64; other floating types are kept."""
    array = as_array(array)
    if array.dtype.kind in "fc":
        return array
    if array.dtype.kind not in "biu":
        raise TypeError(f"{name} must hold numbers, got an array of {array.dtype}.")
    return array.astype(np.float64)


def order_statistics(values: Array, shares: Any, rounding: Any = np.round) -> np.ndarray:
    """Quantiles that are themselves among the values, on the host."""
    xp = namespace(values)
    return to_numpy(xp.sort(values)[move(rounding(np.multiply(shares, len(values) - 1)).astype(np.intp), xp)])
