"""Steps of Adam on sampled cells, for B models at once.

Each model's factors are stacked in a table, (sum of the sizes, R). A cell with model value m adds `a A(m) - b T(m)` to
the loss, where (A, T) is `(m^2 / 2, m)`, `(m, log(m + FLOOR))` or `(log(1 + e^m), m)`.
"""

import math
from typing import Any, NamedTuple

from tnbayes.backend import Array, namespace, row_blocks
from tnbayes.kernels.formulas import adam
from tnbayes.kernels.sparse import segment_sums

GAUSSIAN, POISSON, BERNOULLI = range(3)
FLOOR = 1e-3  # of the mean rate: it bounds the gradient of a count where the model is 0


class Descent(NamedTuple):
    """What the steps read and, in place, write."""

    tables: Array  # (B, rows, R), written
    first: Array  # Adam's moments, likewise
    second: Array
    pace: Array  # (B, rows): multiplies the learning rate; 0 holds a row
    decay: Array  # (B, rows): the gradient gains this times the row
    floor: Array  # (rows,): 0 or -inf
    loss: int


def slope(loss: int, m: Array, a: Array, b: Array) -> Array:
    """The derivative of a cell's loss by its model value. Plain arithmetic, which the Numba form shares."""
    if loss == GAUSSIAN:
        return a * m - b
    if loss == POISSON:
        return a - b / (m + FLOOR)
    small = math.e ** -abs(m)
    return a * ((m >= 0) + small * (m < 0)) / (1 + small) - b


def descend(state: Descent, rows: Array, a: Array, b: Array, rates: Array, workers: Any) -> None:
    """One step for each of the `rates`. `rows` is (N, steps, n) int32, and `a` and `b` are (B or 1, steps, n)."""
    xp, (tables, first, second, pace, decay, floor, loss) = namespace(a), state
    for step, rate in enumerate(rates):
        parts = [tables[:, index] for index in rows[:, step]]
        slopes = slope(loss, math.prod(parts[1:], start=parts[0]).sum(axis=2), a[:, step], b[:, step])[..., None]
        terms = [math.prod(parts[:mode] + parts[mode + 1 :], start=slopes) for mode in range(len(parts))]
        targets = rows[:, step].reshape(-1)
        order = xp.argsort(targets, kind="stable")
        starts = xp.searchsorted(targets[order], xp.arange(len(floor) + 1, dtype=rows.dtype))
        sums = segment_sums(xp.concatenate(terms, axis=1).transpose(1, 0, 2)[order], starts).transpose(1, 0, 2)
        gradient = sums.astype(tables.dtype) + decay[..., None] * tables
        moved, first[...], second[...] = adam(tables, gradient, first, second, rate * pace[..., None])
        tables[...] = xp.maximum(moved, floor[:, None])


def model_entries(tables: Array, rows: Array, workers: Any) -> Array:
    """Each model's value, (B, n), in the cells at `rows`, (N, n)."""
    xp = namespace(tables)
    out = xp.empty((len(tables), rows.shape[1]), tables.dtype)
    for block in row_blocks(rows.shape[1], len(tables) * len(rows) * tables.shape[2], xp):
        out[:, block] = tables[:, rows[:, block]].prod(axis=1).sum(axis=2)
    return out
