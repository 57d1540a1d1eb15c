"""How kernels are compiled."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit
from numba.extending import register_jitable

FAST_MATH = ("contract", "reassoc", "nsz", "arcp")  # not "nnan" or "ninf": a divergence must stay visible

# Without Numba's runtime, array views carry no reference count and so cost nothing.
_OPTIONS: dict[str, Any] = {"fastmath": set(FAST_MATH), "error_model": "numpy", "_nrt": False}

_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))))


def kernel(function: Callable[..., Any], *, nogil: bool = True) -> Any:
    """Compile on first use, and keep the result on disk if any cache folder can be written."""
    function.__qualname__ += f"_{_SOURCES:08x}"  # Numba notices a change to the function's own file only
    try:
        return njit(cache=True, nogil=nogil, no_cfunc_wrapper=True, **_OPTIONS)(function)
    except RuntimeError:
        return njit(nogil=nogil, no_cfunc_wrapper=True, **_OPTIONS)(function)


def brief_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that keeps the GIL: it ends sooner than another thread could take it and hand it back."""
    return kernel(function, nogil=False)


def inner(function: Callable[..., Any], variant: object = "") -> Any:
    """Make a function callable from kernels. Closures of one function each need a `variant`: Numba links by name."""
    function.__qualname__ += str(variant)
    return register_jitable(**_OPTIONS)(function)
