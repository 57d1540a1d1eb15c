"""The user's choice of backend, and the choice of a device for one job."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from tnbayes import checks
from tnbayes.backend.arrays import namespace

BACKENDS = ("auto", "numpy", "cupy")

# Multiply-adds between two synchronisations, above which "auto" takes the GPU. An estimate, not a measurement: it is
# some milliseconds of CPU work, against the launch time of a hundred small kernels.
GPU_WORK = 1e9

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


def select(work: float, *inputs: Any) -> ModuleType:
    """The array module for a job of `work` multiply-adds a step. Under "auto", GPU inputs stay on the GPU."""
    name = get_backend()
    if name != "auto":
        return np if name == "numpy" else _cupy()
    if work < GPU_WORK:
        return namespace(*inputs)
    try:
        return _cupy()
    except RuntimeError:
        return np


def _usable(name: str) -> str:
    if checks.choice("backend", name, BACKENDS) == "cupy":
        _cupy()
    return name


def _cupy() -> ModuleType:
    try:
        cupy = import_module("cupy")
        cupy.cuda.runtime.getDeviceCount()  # raises if there is no driver or no device
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            f"The 'cupy' backend needs CuPy and an NVIDIA GPU with its driver ({error}). Install tnbayes with the "
            "extra for your CUDA version, [cuda12] or [cuda13], or use the 'numpy' backend."
        ) from error
    return cupy
