"""The user's choice of backend, and the choice of a device for one job."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from tnbayes import checks
from tnbayes.backend.arrays import Array, move, namespace
from tnbayes.backend.memory import free_bytes

BACKENDS = ("auto", "numpy", "cupy")

# The multiply-adds between two synchronisations above which "auto" takes the GPU. docs/gpu.md has the measurements.
GPU_WORK = 2e8
_START_WORK = 1000  # times that, for a job that runs only once: loading CuPy and its kernels takes seconds
_SORT_WORK = 200  # the multiply-adds that take as long as sorting one value
_WORKSPACE = 2**31  # bytes beside a job's own: the blocks of rows in work, and what the libraries keep

_default = os.environ.get("TNBAYES_BACKEND") or "auto"
_scoped: ContextVar[str | None] = ContextVar("tnbayes_backend", default=None)


def get_backend() -> str:
    """The current setting: "auto", "numpy" or "cupy"."""
    return _scoped.get() or checks.choice("TNBAYES_BACKEND", _default, BACKENDS)


def set_backend(name: str) -> None:
    """Set the backend of the whole process, outside `use_backend` blocks."""
    global _default
    _default = _usable(name)


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Set the backend for a `with` block, in the calling thread only."""
    token = _scoped.set(_usable(name))
    try:
        yield
    finally:
        _scoped.reset(token)


def select(work: float, *inputs: Any, n_bytes: float = 0, once: bool = False) -> ModuleType:
    """The array module for a job of `work` multiply-adds a step, which needs `n_bytes` and may run only `once`.

    Under "auto", GPU inputs stay on the GPU, and others go there if the job is large and fits.
    """
    name = get_backend()
    if name != "auto":
        return np if name == "numpy" else _cupy()
    if work >= GPU_WORK * (_START_WORK if once and "cupy" not in sys.modules else 1):
        with suppress(RuntimeError):
            if n_bytes + _WORKSPACE <= free_bytes(cupy := _cupy()):
                return cupy
    return namespace(*inputs)


def run_once[Result](job: Callable[[ModuleType], Result], work: float, *inputs: Any) -> Result:
    """A job without side effects, given the array module. Under "auto", the CPU takes over if the GPU is too small."""
    xp = select(work, *inputs, once=True)
    if xp is np or get_backend() == "cupy":
        return job(xp)
    with suppress(MemoryError):
        return job(xp)
    return job(np)


def for_sorting(table: Array) -> Array:
    """The table on the device that is best at sorting its columns."""
    return move(table, select(_SORT_WORK * table.size, table, n_bytes=8 * table.size + 100 * len(table)))


def _usable(name: str) -> str:
    if checks.choice("backend", name, BACKENDS) == "cupy":
        _cupy()
    return name


def _cupy() -> ModuleType:
    try:
        return _working(import_module("cupy"), os.getpid())
    except Exception as error:  # a broken installation raises many kinds, and CuPy's own have no common base
        raise RuntimeError(
            f"The 'cupy' backend needs CuPy and an NVIDIA GPU with its driver ({error}). Install tnbayes with the "
            "extra for your CUDA version, [cuda12] or [cuda13], or use the 'numpy' backend."
        ) from error


@cache
def _working(cupy: ModuleType, process: int) -> ModuleType:
    """Raises without a driver, a device, free memory, NVRTC or cuBLAS; and in the child of a process that used them."""
    cupy.cuda.runtime.getDeviceCount()
    cupy.ones((2, 2)) @ cupy.ones((2, 2))
    return cupy
