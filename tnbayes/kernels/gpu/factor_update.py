"""`tnbayes.kernels.factor_update`: the matrices, their Cholesky factors, and then a warp for each row."""

from typing import Any

from tnbayes.backend import Array, namespace
from tnbayes.backend.cuda import Program, blocks, program
from tnbayes.backend.linalg import matmul
from tnbayes.kernels import factor_update as array_form
from tnbayes.kernels.factor_update import DEAD, TINY, Update, damping, pair_products
from tnbayes.kernels.gpu.banded import factorise

__all__ = ["extrapolate", "pair_products", "update"]

_LARGEST_RANK = 512  # whose rows fit a warp's registers
_MOST_SMALL_SYSTEMS = 2**15  # each takes a whole panel of 8 KB, whatever its rank


def update(state: Update, right: Array, rows: Array | None, workers: Any) -> None:
    xp, factor, grams, (n, size, rank) = namespace(right), state.factor, state.grams, right.shape
    count, root = 1 if rows is None else size, None
    if rank > _LARGEST_RANK or (state.passes == 0 and rank < 16 and n * count > _MOST_SMALL_SYSTEMS):
        array_form.update(state, right, rows, workers)
        return
    launch = _program(factor)
    matrix, added = xp.empty((n * count, rank, 1, rank), dtype=right.dtype), xp.empty((1, rank, n * count, 1))
    source, shares = (grams, len(grams), state.mode, rows), (state.ridge, damping(right.dtype, rank), TINY)
    launch("matrices", blocks(matrix.size, 128), 128, *source, n, count, rank, *shares, matrix, added)
    if state.passes == 0:
        root = factorise(matrix, matrix, added)[0]  # of its results, only the root is needed
    errors, penalties = xp.empty(n * size) if state.is_last else None, (state.ridge, state.lasso)
    system, method = (matrix, added, root, n, count, size, rank), (int(state.passes), int(state.non_negative))
    launch("update_rows", blocks(n * size, 4), 128, *system, right, state.scale, *penalties, *method, factor, errors)
    matmul(factor.swapaxes(1, 2), factor, grams[state.mode])
    if state.is_last:
        launch("summarise", n, 128, errors, size, grams, len(grams), rank, DEAD, state.sums.shape[1], state.sums)


def extrapolate(state: Update, kept: Array, momentum: Array) -> None:
    factor, sizes = state.factor, (kept.size // len(kept), kept.size)
    _program(factor)(
        "extrapolate", blocks(kept.size, 256), 256, momentum, *sizes, int(state.non_negative), kept, factor
    )
    matmul(factor.swapaxes(1, 2), factor, state.grams[state.mode])


def _program(factor: Array) -> Program:
    return program(namespace(factor), __file__, T=factor.dtype, Held=blocks(min(factor.shape[2], _LARGEST_RANK), 32))
