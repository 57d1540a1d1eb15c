"""Linear algebra that behaves alike on both devices."""

import numpy as np

from tnbayes.backend import cublas
from tnbayes.backend.arrays import Array, namespace, scipy_module
from tnbayes.backend.cuda import blocks, program
from tnbayes.backend.memory import row_blocks


def cholesky(matrix: Array) -> Array | None:
    """The lower Cholesky factor, or None if the matrix is not positive definite. Synchronises once."""
    xp = namespace(matrix)
    try:
        if xp is np:
            return np.linalg.cholesky(matrix)
        import cupyx

        with cupyx.errstate(linalg="raise"):  # CuPy does not check by default
            return xp.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None


def solve_lower(lower: Array, right: Array, *, transposed: bool = False) -> Array:
    """`lower^-1 @ right`, or `lower^-T @ right`, for a lower triangular matrix or a stack of them."""
    solve = scipy_module("linalg", namespace(lower)).solve_triangular
    return solve(lower, right, trans=int(transposed), lower=True, check_finite=False)


def matmul(left: Array, right: Array, out: Array | None = None) -> Array:
    """`left @ right` for matrices and stacks of them, with no copy of a transposed one. `out` must be contiguous."""
    xp = namespace(left, right)
    if xp is np or not cublas.can_multiply(left, right):
        return xp.matmul(left, right, out=out)
    if out is None:
        stack = max(left.shape[:-2], right.shape[:-2])
        out = xp.empty((*stack, left.shape[-2], right.shape[-1]), dtype=left.dtype)
    cublas.multiply(left, right, out)
    return out


def group_sums(groups: Array, values: Array, n_groups: int) -> Array:
    """The sum of the values in each group. CuPy's `bincount` would synchronise, and its bits would not repeat."""
    xp = namespace(values)
    if xp is np:  # in blocks, since `bincount` copies the groups to wide integers
        sums = (np.bincount(groups[rows], values[rows], n_groups) for rows in row_blocks(len(values), 4, np))
        return sum(sums, np.zeros(n_groups))
    grid = min(blocks(len(values) + 1, 2048), 1024), blocks(n_groups, 8)
    parts, rows = xp.empty((8 * grid[1], grid[0])), (xp.ascontiguousarray(groups), xp.ascontiguousarray(values, float))
    program(xp, __file__, Group=groups.dtype)("group_sums", grid, 256, *rows, len(values), parts)
    return parts[:n_groups].sum(axis=1)
