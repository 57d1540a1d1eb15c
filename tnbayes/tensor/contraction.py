"""Einstein summation in a planned order."""

from functools import lru_cache
from typing import Any

import numpy as np
lazy import opt_einsum

from tnbayes import checks
from tnbayes.backend import Array, as_float, namespace, require_memory


def contract(subscripts: str, *operands: Array, memory_limit: float = 2**30) -> Array:
    """`einsum`, in the order that opt_einsum finds cheapest. Plans are cached by subscripts and shapes.

    No intermediate is larger than `memory_limit` bytes or the largest operand, whichever is more. Where no order of
    pairwise products keeps to that, the rest is summed in one slow loop (on the GPU, CuPy may exceed the limit).
    """
    arrays = [as_float("operands", operand) for operand in operands]
    if not arrays:
        raise ValueError("contract needs at least one operand.")
    xp, itemsize = namespace(*arrays), np.result_type(*(array.dtype for array in arrays)).itemsize
    limit = max(int(checks.positive("memory_limit", memory_limit)) // itemsize, *(array.size for array in arrays))
    expression, largest = _plan(subscripts, tuple(array.shape for array in arrays), limit)
    require_memory(largest * itemsize, xp, f"Contracting {subscripts!r}", "Contract it in slices.")
    return expression(*(xp.asarray(array) for array in arrays), backend=xp.__name__)


@lru_cache(maxsize=1024)
def _plan(subscripts: str, shapes: tuple[tuple[int, ...], ...], limit: int) -> tuple[Any, int]:
    """The planned expression, and the number of values in the largest array that it makes."""
    path, info = opt_einsum.contract_path(subscripts, *shapes, shapes=True, memory_limit=limit)
    return opt_einsum.contract_expression(subscripts, *shapes, optimize=path), int(info.largest_intermediate)
