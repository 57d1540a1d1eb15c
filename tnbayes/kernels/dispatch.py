"""The choice of a kernel's form by the array that it will work on."""

from functools import cache
from importlib import import_module
from types import ModuleType

from tnbayes import kernels
from tnbayes.backend import Array, namespace

_array_form = cache(import_module)


def form_for(name: str, array: Array) -> ModuleType:
    """`kernels.form` for the array's device. Complex numbers take the array form on either device."""
    return _array_form(f"tnbayes.kernels.{name}") if array.dtype.kind == "c" else kernels.form(name, namespace(array))
