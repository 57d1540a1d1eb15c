"""The hot loops.

Each kernel has an array form, which runs on CuPy and is the oracle in tests. Those that need it have a Numba form for
the CPU too, in the module of the same name under `cpu`, which is imported on first use.
"""

from importlib import import_module
from types import ModuleType

import numpy as np


def form(name: str, xp: ModuleType) -> ModuleType:
    """The fastest form of a kernel module for a device. Both forms have the same functions."""
    return import_module(f"{__name__}.cpu.{name}" if xp is np else f"{__name__}.{name}")
