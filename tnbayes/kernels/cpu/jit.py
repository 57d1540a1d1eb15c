"""How kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from llvmlite import binding
from numba import njit
from numba.core.registry import cpu_target
from numba.extending import register_jitable

from tnbayes.kernels.cpu.cache import KernelCache

FAST_MATH = ("contract", "reassoc", "nsz", "arcp")  # not "nnan" or "ninf": a divergence must stay visible

# Without Numba's runtime, array views carry no reference count and so cost nothing.
_OPTIONS: dict[str, Any] = {"fastmath": set(FAST_MATH), "error_model": "numpy", "_nrt": False}


def _has_avx512() -> bool:
    """Whether Numba's target has. LLVM is asked, since a CPU's name implies features, and features imply each other."""
    probe = "define <8 x double> @probe(<8 x double> %x) { %y = fadd <8 x double> %x, %x ret <8 x double> %y }"
    return "zmm" in cpu_target.target_context.codegen()._tm.emit_assembly(binding.parse_assembly(probe))


VECTOR_BYTES = 64 if _has_avx512() else 32  # where registers are narrower than AVX2's, LLVM splits a vector


def kernel(function: Callable[..., Any], *, nogil: bool = True) -> Any:
    """Compile on first use, and keep the result on disk if any cache folder can be written."""
    dispatcher = njit(nogil=nogil, no_cfunc_wrapper=True, **_OPTIONS)(function)
    with suppress(RuntimeError):
        dispatcher._cache = KernelCache(function, VECTOR_BYTES)
    return dispatcher


def brief_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that keeps the GIL: it ends sooner than another thread could take it and hand it back."""
    return kernel(function, nogil=False)


def inner(function: Callable[..., Any], variant: object = "") -> Any:
    """Make a function callable from kernels. Closures of one function each need a `variant`: Numba links by name."""
    function.__qualname__ += str(variant)
    return register_jitable(**_OPTIONS)(function)
