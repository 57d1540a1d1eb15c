"""Passes over a batch of B dense tensors.

Each tensor is seen as (A, J, C): the modes before those that are summed over, those modes, and the modes after them.
All arguments are C-contiguous. `workers` serves the CPU form alone.
"""

from typing import Any

import numpy as np

from tnbayes.backend import Array, namespace, row_blocks


def empty(shape: tuple[int, ...], like: Array) -> Array:
    """A buffer that these kernels read and write at full speed."""
    return namespace(like).empty(shape, like.dtype)


def contract_tensor(tensors: Array, factor: Array, out: Array, workers: Any) -> None:
    """`out[b, a, c, r] = sum_j tensors[b, a, j, c] factor[b, j, r]`: one matrix product, with no copy of a tensor."""
    xp, (n, before, _, after) = namespace(tensors), tensors.shape
    if after == 1:
        xp.matmul(tensors[..., 0], factor, out=out[:, :, 0])
    elif n == before == 1:
        xp.matmul(tensors[0, 0].T, factor[0], out=out[0, 0])
    else:
        out[...] = (factor.transpose(0, 2, 1)[:, None] @ tensors).transpose(0, 1, 3, 2)


def contract_partial(partials: Array, factor: Array, out: Array, workers: Any) -> None:
    """`out[b, a, c, r] = sum_j partials[b, a, j, c, r] factor[b, j, r]`."""
    out[...] = namespace(out).einsum("bajcr,bjr->bacr", partials, factor)


def sum_of_squares(values: Array, workers: Any) -> Array:
    """For each row of a matrix, in float64."""
    xp = namespace(values)
    blocks = row_blocks(values.shape[1], len(values), xp)
    return sum(xp.square(xp.abs(values[:, block]).astype(np.float64, copy=False)).sum(axis=1) for block in blocks)


def squared_residual(
    values: Array, weights: Array | None, scale: Array, left: Array, right: Array, workers: Any
) -> Array:
    """`sum w |scale x - left @ right|^2` for each of B models, in float64.

    `values` holds `w x`. It and `weights` are (B or 1, A, C), `scale` is (B or 1,), `left` (B, A, R), and `right`
    (B, R, C).
    """
    xp, total = namespace(values), 0
    for rows in row_blocks(values.shape[1], len(left) * values.shape[2], xp):
        residual, x = left[:, rows] @ right, values[:, rows] * scale[:, None, None]
        if weights is None:
            residual -= x
        else:
            root = xp.sqrt(weights[:, rows])
            residual = residual * root - x / (root + (root == 0))
        total = total + sum_of_squares(residual.reshape(len(left), -1), workers)
    return total
