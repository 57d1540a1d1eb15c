"""The hot loops.

Each kernel has an array form, which runs on either device and is the oracle in tests. Those that need it have a Numba
form in the module of the same name under `cpu`, or a CUDA form under `gpu`. Both are imported on first use.
"""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import numpy as np

from tnbayes.backend import Array, namespace

_array_form = cache(import_module)


@cache
def form(name: str, xp: ModuleType) -> ModuleType:
    """The fastest form of a kernel module for a device. All forms have the same functions."""
    fused = f"{__name__}.{'cpu' if xp is np else 'gpu'}.{name}"
    return import_module(fused if find_spec(fused) else f"{__name__}.{name}")


def form_for(name: str, array: Array) -> ModuleType:
    """`form` for the array's device. Complex numbers take the array form on either device."""
    return _array_form(f"{__name__}.{name}") if array.dtype.kind == "c" else form(name, namespace(array))
