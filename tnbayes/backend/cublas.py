"""Stacks of matrix products on the GPU. CuPy's `matmul` copies a stack that is transposed; cuBLAS need not."""

import numpy as np

from tnbayes.backend.arrays import Array, namespace

_LETTERS = {"f": "s", "d": "d", "F": "c", "D": "z"}
_SCALARS = {code: np.array([1, 0], code) for code in _LETTERS}


def can_multiply(left: Array, right: Array) -> bool:
    sizes = (*left.shape, *right.shape)
    return left.dtype == right.dtype and left.dtype.char in _LETTERS and 0 < min(sizes) <= max(sizes) < 2**31


def multiply(left: Array, right: Array, out: Array) -> None:
    """Write `left @ right` to a contiguous `out`. Each is a matrix or a stack, and a single matrix is broadcast."""
    xp, code, (m, n) = namespace(out), out.dtype.char, out.shape[-2:]
    function = getattr(xp.cuda.cublas, f"{_LETTERS[code]}gemmStridedBatched")
    one, handle = _SCALARS[code].ctypes.data, xp.cuda.get_cublas_handle()
    # cuBLAS reads by columns, so to it this is the product of the transposes, in the other order.
    (b, b_turned, *b_steps), (a, a_turned, *a_steps) = _layout(right), _layout(left)
    operands = b.data.ptr, *b_steps, a.data.ptr, *a_steps
    result = out.data.ptr, n, m * n, out.size // (m * n)
    function(handle, b_turned, a_turned, n, m, left.shape[-1], one, *operands, one + out.itemsize, *result)


def _layout(matrices: Array) -> tuple[Array, int, int, int]:
    """The matrices, copied if need be; whether their columns are contiguous; the steps between lines and matrices."""
    (m, n), (*between, down, across) = matrices.shape[-2:], (step // matrices.itemsize for step in matrices.strides)
    step = between[0] if between and len(matrices) > 1 else 0
    if (across == 1 or n == 1) and (n <= down < 2**31 or m == 1) and step >= 0:
        return matrices, 0, down if m > 1 else n, step
    if (down == 1 or m == 1) and m <= across < 2**31 and step >= 0:
        return matrices, 1, across, step
    return _layout(matrices.copy(order="C"))
