"""One ALS update of one factor, for each of B fits.

With the other factors held, the squared error of row f is `const - 2 Re(f . conj(m)) + f G conj(f)`, where m is that
row of the MTTKRP. G is the Hadamard product of the other factors' Gram matrices or, with cell weights, differs by row.
"""

from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from tnbayes.backend import Array, namespace

DEAD = 1e-20  # a component with a smaller squared norm is dead. The data's is 1
TINY = 1e-30  # added to pivots: a variable that the data says nothing of keeps its value


class Update(NamedTuple):
    """What the update of one mode reads and, in place, writes."""

    factor: Array  # (B, I, R), written
    grams: Array  # (N, B, R, R): `F^T conj(F)` of each mode. That of `mode` is written
    sums: Array  # (B, 3 or more) float64, written if `is_last`: see `commit`
    scale: Array  # (B,) float64: multiplies the MTTKRP
    ridge: Array  # (B, R): the penalty is `ridge[r] |f[r]|^2 + 2 lasso[r] |f[r]|`
    lasso: Array  # (B, R)
    mode: int
    passes: int  # of coordinate descent; 0 solves exactly, without `lasso` and `non_negative`
    non_negative: bool
    is_last: bool  # of its sweep


@cache
def damping(dtype: np.dtype, rank: int) -> float:
    """The share by which G's diagonal is raised. It shortens the step, so it does not move the fixed point."""
    return max(1e-12, 4 * rank * float(np.finfo(dtype).eps))


def pair_products(factor: Array, out: Array) -> None:
    """`out[..., r (r + 1) / 2 + s] = factor[..., r] conj(factor[..., s])` for s <= r, as (B, I, P); any strides."""
    first, second, _ = _triangle(factor.shape[2], namespace(factor))
    out[...] = factor[..., first] * factor[..., second].conj()


def update(state: Update, right: Array, rows: Array | None, workers: Any) -> None:
    """Minimise over the factor. `right` is the MTTKRP, and `rows` each row's G, laid out as by `pair_products`."""
    xp, rank, factor = namespace(right), right.shape[2], state.factor
    matrix, right = normal_equations(state, right, rows)
    diagonal, ridge = xp.diagonal(matrix, axis1=2, axis2=3).real, state.ridge[:, None]
    added = ridge + damping(right.dtype, rank) * diagonal + TINY
    if state.passes == 0:
        system = (matrix + added[..., None] * xp.eye(rank, dtype=added.dtype)).swapaxes(2, 3)
        sides = (_descent(factor, matrix, right) - ridge * factor).reshape(*matrix.shape[:2], -1, rank)
        factor += xp.linalg.solve(system, sides.swapaxes(2, 3)).swapaxes(2, 3).reshape(right.shape)
    else:
        inverse = 1 / (diagonal + added)
        for r in list(range(rank)) * state.passes:
            slope = right[..., r] - (factor * matrix[..., r]).sum(axis=2) - ridge[..., r] * factor[..., r]
            free, cut = factor[..., r] + slope * inverse[..., r], state.lasso[:, None, r] * inverse[..., r]
            factor[..., r] = soft_threshold(free, cut, state.non_negative)
    commit(state, matrix, right)


def extrapolate(state: Update, kept: Array, momentum: Array) -> None:
    """Add `momentum`, (B,) float64, times `factor - kept` to the factor, and keep the factor as it was.

    Where the momentum is negative, the factor returns to `kept` instead. The Gram matrix follows.
    """
    xp, momentum = namespace(kept), momentum.astype(kept.real.dtype)[:, None, None]
    base = xp.where(momentum < 0, kept, state.factor)
    moved = base + momentum * (base - kept)
    kept[...], state.factor[...] = base, xp.maximum(moved, 0) if state.non_negative else moved
    state.grams[state.mode] = state.factor.transpose(0, 2, 1) @ state.factor.conj()


def normal_equations(state: Update, right: Array, rows: Array | None) -> tuple[Array, Array]:
    """G, as (B, 1 or I, R, R), and the scaled MTTKRP."""
    xp, right = namespace(right), right * state.scale.astype(right.real.dtype)[:, None, None]
    if rows is None:
        others = [gram for mode, gram in enumerate(state.grams) if mode != state.mode]
        return xp.stack(others).prod(axis=0)[:, None], right
    matrix = rows[..., _triangle(right.shape[2], xp)[2]]
    return xp.tril(matrix) + xp.triu(matrix.conj(), 1) if rows.dtype.kind == "c" else matrix, right


def soft_threshold(values: Array, cut: Array, non_negative: bool) -> Array:
    xp = namespace(values)
    return xp.maximum(values - cut, 0) if non_negative else xp.maximum(values - cut, 0) - xp.maximum(-values - cut, 0)


def commit(state: Update, matrix: Array, right: Array) -> None:
    """Store the Gram matrix of a new factor and, at the end of a sweep, three `sums` for each fit.

    They are the squared error less the data's squared norm, the sum of the components' squared norms, and the number of
    dead components.
    """
    xp, factor = namespace(right), state.factor
    state.grams[state.mode] = factor.transpose(0, 2, 1) @ factor.conj()
    if state.is_last:
        terms = (factor.conj() * (right + _descent(factor, matrix, right))).real
        squares = xp.diagonal(state.grams, axis1=2, axis2=3).real.prod(axis=0)
        state.sums[:, 0] = -terms.sum(axis=(1, 2), dtype=np.float64)
        state.sums[:, 1], state.sums[:, 2] = squares.sum(axis=1), (squares < DEAD).sum(axis=1)


def _descent(factor: Array, matrix: Array, right: Array) -> Array:
    """`m - f G` for each row: minus half the gradient of the squared error."""
    return right - (factor.reshape(*matrix.shape[:2], -1, factor.shape[2]) @ matrix).reshape(factor.shape)


@cache
def _triangle(rank: int, xp: ModuleType) -> tuple[Array, Array, Array]:
    """The row and the column of each packed entry, and the packed position of each entry of the matrix."""
    first, second = np.tril_indices(rank)
    position = np.empty((rank, rank), np.intp)
    position[first, second] = position[second, first] = np.arange(len(first))
    return xp.asarray(first), xp.asarray(second), xp.asarray(position)
