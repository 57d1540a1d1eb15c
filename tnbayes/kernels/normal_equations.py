"""The normal equations of one factor, as sums over rows. The N x dR design is never formed.

With the other factors held, `f(x_n) = sum_kr phi_k(x_n) z_nr W[k, r]`, and the matrix is
`sum_n w_n (phi phi^T) kron (z z^T)`. On each interval of its column, phi is a polynomial of some order k in the
position t, so the rows of an interval enter only through the 2k - 1 moments `sum_n w_n t_n^m z z^T`. That costs
N k R^2, whatever d is. z is rebuilt from small tables of each factor's polynomials, so memory stays at N x P.

A matrix is stored as its upper band of blocks: `band[i, r, j, s]` couples `W[i, r]` with `W[i + j, s]`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tnbayes.backend import Array, move, namespace, row_blocks, to_numpy

GAINS_FROM_GROUPS = True  # whether `multiply_up` is quick enough to save time on a wide table
TAKES_SHORT_T = True  # whether `Rows.t` may end before the columns of order 1, which do not depend on it


class Pieces(NamedTuple):
    """A column's basis as piecewise polynomials, and where its rows lie.

    At a row in interval j, function `first[j] + b` is `sum_a coefficients[j, a, b] t^a`. All others are 0.
    """

    first: Array  # (J,)
    coefficients: Array  # (J, order, width)
    interval: Array  # (N,)
    t: Array  # (N,), in [-1, 1]


class Rows(NamedTuple):
    """Where each row lies in each column. All columns' tables are stacked in one array, of shape (slots, R)."""

    slot: Array  # (N, P): the table row that holds t^0 of the row's interval; higher powers follow it
    t: Array  # (N, P), or see `TAKES_SHORT_T`
    order: np.ndarray  # (P,), on the host


class Column(NamedTuple):
    """A column's basis, and its rows grouped by interval."""

    first: Array
    coefficients: Array
    rows: Array  # (N,), sorted by interval
    starts: np.ndarray  # (J + 1,), on the host: interval j has `rows[starts[j]:starts[j + 1]]`

    @classmethod
    def of(cls, pieces: Pieces, xp: Any, dtype: Any) -> Self:
        n_intervals = len(pieces.first)
        keys = pieces.interval.astype(np.min_scalar_type(n_intervals))  # small integers get a radix sort
        rows = xp.argsort(keys, kind="stable").astype(np.int32)
        starts = np.r_[0, np.cumsum(to_numpy(xp.bincount(pieces.interval, minlength=n_intervals)))]
        coefficients = xp.ascontiguousarray(move(pieces.coefficients, xp, dtype))
        return cls(move(pieces.first, xp, np.intp), coefficients, rows, starts)


def components(rows: Rows, tables: Array, index: Any, columns: Sequence[int]) -> Array:
    """The product of the given columns' factors at some rows, (..., R)."""
    slot, t, product = rows.slot[index], rows.t[index], 1
    for p in columns:
        value = tables[slot[..., p] + (int(rows.order[p]) - 1)]
        for a in reversed(range(rows.order[p] - 1)):
            value = value * t[..., p, None] + tables[slot[..., p] + a]
        product = product * value
    return product


def values(rows: Rows, tables: Array, shard: slice, out: Array) -> None:
    """Write f at a shard of the rows to `out[shard]`."""
    xp, target = namespace(tables), out[shard]
    part = Rows(rows.slot[shard], rows.t[shard], rows.order)
    for block in row_blocks(len(target), 4 * tables.shape[1], xp):
        target[block] = components(part, tables, block, range(len(rows.order))).sum(axis=1)


def multiply_up(rows: Rows, tables: Array, shard: slice) -> None:
    """Write the product of all columns to the slots of the last, which has one for each row, in their order."""
    tables[rows.slot[shard, -1]] = components(rows, tables, shard, range(len(rows.order)))


def normal_equations(
    rows: Rows, tables: Array, p: int, column: Column, y: Array, weights: Array, shard: slice, band: Array, right: Array
) -> None:
    """Write the equations for a change to column p's factor, from a shard of its sorted rows, to `band` and `right`.

    They have shapes (d, R, at least the basis's width, R) and (d, R). Those of different shards add up.
    """
    xp, (dim, rank), (_, order, width) = namespace(tables), right.shape, column.coefficients.shape
    others = [q for q in range(len(rows.order)) if q != p]
    interval, start, stop = _tiles(np.clip(column.starts, shard.start, shard.stop))
    height = int((stop - start).max())
    band[...], right[...] = 0, 0
    for block in row_blocks(len(start), (height + rank) * rank * 2 * order + dim * width * order**2, xp):
        j, position = move(interval[block], xp), move(start[block], xp)[:, None] + xp.arange(height)
        end = move(stop[block], xp)[:, None]
        index = column.rows[xp.minimum(position, end - 1)]
        z, w = components(rows, tables, index, others), weights[index] * (position < end)
        residual = y[index] - (z * components(rows, tables, index, [p])).sum(axis=2)
        powers = xp.stack([w, *(w * rows.t[index, p] ** m for m in range(1, 2 * order - 1))], axis=1)
        moments = (powers[..., None] * z[:, None]).transpose(0, 1, 3, 2) @ z[:, None]

        # The tiles' polynomials, spread over all d functions and padded so that the band can be read off.
        placed = xp.arange(dim + width) == column.first[j, None, None] + xp.arange(width)[:, None]
        basis = column.coefficients[j] @ placed.astype(tables.dtype)
        shifted = xp.stack([basis[:, :, b : b + dim] for b in range(width)], axis=3)
        products = xp.zeros((len(j), 2 * order - 1, dim, width), dtype=tables.dtype)
        for a in range(order):
            products[:, a : a + order] += basis[:, a, None, :dim, None] * shifted
        summed = products.reshape(-1, dim * width).T @ moments.reshape(-1, rank * rank)
        band[:, :, :width] += summed.reshape(dim, width, rank, rank).transpose(0, 2, 1, 3)
        right += basis[:, :, :dim].reshape(-1, dim).T @ ((powers[:, :order] * residual[:, None]) @ z).reshape(-1, rank)


def _tiles(starts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Runs of sorted rows that each lie in one interval: their intervals, starts and stops."""
    sizes = np.diff(starts)
    height = min(1024, -(-sizes.sum() // np.count_nonzero(sizes)))
    counts = -(-sizes // height)
    interval = np.repeat(np.arange(len(sizes)), counts)
    start = starts[interval] + height * (np.arange(len(interval)) - (np.cumsum(counts) - counts)[interval])
    return interval, start, np.minimum(start + height, starts[interval + 1])


def tabulate(column: Column, factor: Array, table: Array) -> None:
    """Write the polynomials of a factor, (d, R), to its column's part of the tables, which may be wider."""
    xp, (_, _, width) = namespace(table), column.coefficients.shape
    local = column.coefficients @ factor[column.first[:, None] + xp.arange(width)]
    table[:, : factor.shape[1]] = local.reshape(len(table), -1)


def row_padding(dtype: Any) -> int:
    """The number that the tables' width must be a multiple of."""
    return 1


def empty(shape: tuple[int, ...], dtype: Any, xp: Any) -> Array:
    """An array for tables or results, laid out as this form likes it."""
    return xp.empty(shape, dtype=dtype)
