"""Checks of scalar arguments, and warnings.

Each check returns the value, or raises an error that names the argument and the cure.
"""

import math
import sys
import warnings
from collections.abc import Collection
from contextlib import suppress
from contextvars import ContextVar
from numbers import Integral, Real
from typing import Any

import numpy as np

# Ours, and those whose pipelines, searches and decorators stand between the user's line and ours.
_NOT_THE_CALLER = ("tnbayes", "sklearn", "joblib", "numpy", "contextlib")

deferred_warnings: ContextVar[list[tuple[str, type[Warning]]]] = ContextVar("deferred_warnings")
"""Set in a worker thread, whose stack lacks the user's line. The thread that waits for it issues them."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """A warning that points at the user's line."""
    if (deferred := deferred_warnings.get(None)) is not None:
        deferred.append((message, category))
        return
    files = [getattr(sys.modules.get(name), "__file__", None) for name in _NOT_THE_CALLER]
    prefixes = tuple(file.removesuffix("__init__.py") for file in files if file)
    warnings.warn(message, category, skip_file_prefixes=prefixes)


def integer(name: str, value: Any, minimum: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, got {value!r} ({type(value).__name__}).")
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value}.")
    return int(value)


def positive(name: str, value: Any, *, or_zero: bool = False) -> float:
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, got {value!r} ({type(value).__name__}).")
    if not (0 < float(value) < math.inf or (or_zero and value == 0)):
        raise ValueError(f"{name} must be finite and {'not negative' if or_zero else 'positive'}, got {value}.")
    return float(value)


def probability(name: str, value: Any) -> float:
    if positive(name, value) >= 1:
        raise ValueError(f"{name} must lie between 0 and 1 (0.95 for 95%), got {value}.")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")
    return value


def mode(value: Any, order: int) -> int:
    """A mode of a tensor of the given order, counted from the end if negative."""
    if integer("mode", value, -order) >= order:
        raise ValueError(f"mode {value} does not exist in a tensor of order {order}: modes count from 0.")
    return int(value) % order


def precision(value: Any) -> np.dtype:
    for dtype in (np.dtype(np.float64), np.dtype(np.float32)):
        with suppress(TypeError):
            if dtype == value:
                return dtype
    raise ValueError(f"dtype must be 'float64' or 'float32', got {value!r}.")
