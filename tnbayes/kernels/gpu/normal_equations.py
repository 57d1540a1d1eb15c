"""`tnbayes.kernels.normal_equations` in two passes over batches of sorted rows: z, then its moments by tile."""

from functools import lru_cache
from typing import Any

import numpy as np

from tnbayes.backend import Array, move, namespace
from tnbayes.backend.cuda import Program, blocks, program
from tnbayes.kernels import normal_equations as array_form
from tnbayes.kernels.normal_equations import Column, Rows, empty, multiply_up

__all__ = ["empty", "multiply_up", "normal_equations", "row_padding", "tabulate", "values"]

GAINS_FROM_GROUPS = TAKES_SHORT_T = False

_BATCH_BYTES = 2**29  # of records
_CELLS = 1536  # that a block holds in shared memory: its rows times the columns, or times the threads of a row
_BLOCKS = 4096  # that a batch is cut into: a few for each place on a large GPU


def row_padding(dtype: Any) -> int:
    return 4


def values(rows: Rows, tables: Array, shard: slice, out: Array) -> None:
    if not _fits(rows):
        array_form.values(rows, tables, shard, out)
        return
    function, n_rows = _function(Rows(rows.slot[shard], rows.t[shard], rows.order), tables), shard.stop - shard.start
    _program(tables, int(rows.order.max()))("values", blocks(n_rows, function[-1]), 256, *function, n_rows, out[shard])


def normal_equations(
    rows: Rows, tables: Array, p: int, column: Column, y: Array, weights: Array, shard: slice, band: Array, right: Array
) -> None:
    if not _fits(rows):
        array_form.normal_equations(rows, tables, p, column, y, weights, shard, band, right)
        return
    xp, (n_intervals, order, width), (dim, rank, reach, _) = namespace(tables), column.coefficients.shape, band.shape
    group, n_rows, (plans, staged) = min(order * order, 3), shard.stop - shard.start, _plans(rank // 4)
    launch, function = _program(tables, int(rows.order.max()), group, staged), _function(rows, tables)
    n_groups, plans = blocks(2 * order - 1, group), move(plans, xp)
    across, length = n_groups * len(plans), rank + 4 + 4 * n_groups
    most = min(n_rows, _BATCH_BYTES // (tables.itemsize * length))
    height = max(64, blocks(most, blocks(_BLOCKS, across)))
    batch, planes = blocks(most, height) * height, (n_groups * group, rank + 1, rank)
    starts = move(np.clip(column.starts, shard.start, shard.stop) - shard.start, xp)
    records = xp.empty((batch, length), dtype=tables.dtype)
    sums = xp.empty((blocks(n_rows, height) + n_intervals, *planes), dtype=tables.dtype)
    y, weights = xp.ascontiguousarray(y), xp.ascontiguousarray(weights)
    for start in range(0, n_rows, batch):
        index, n = column.rows[shard.start + start :], min(batch, n_rows - start)
        launch("gather", blocks(n, function[-1]), 256, *function, n, p, index, y, weights, n_groups, records)
        tiles = starts, n_intervals, start, start + n, height
        launch("moments", (across, blocks(n, height)), 64, records, rank // 4, n_groups, plans, *tiles, sums)
    moments, size = xp.empty((n_intervals, *planes)), sums.size // len(sums)
    warps = min(16, blocks(len(sums), 4 * n_intervals))
    launch("add_tiles", n_intervals * blocks(size, 32), 32 * warps, sums, size, starts, height, moments)
    basis, grid = (column.first, column.coefficients, n_intervals, order, width), dim * reach * (rank + 1) * rank
    launch("assemble", blocks(grid, 128), 128, moments, planes[0], *basis, dim, rank, reach, band, right)


def tabulate(column: Column, factor: Array, table: Array) -> None:
    factor = namespace(table).ascontiguousarray(factor, dtype=np.float64)
    basis = column.first, column.coefficients, *column.coefficients.shape[1:]
    _program(table)("tabulate", blocks(table.size, 128), 128, *basis, factor, factor.shape[1], *table.shape, table)


def _fits(rows: Rows) -> bool:
    return len(rows.order) <= _CELLS and rows.order.max() <= 256


def _program(tables: Array, order: int = 2, group: int = 3, staged: int = 12) -> Program:
    return program(namespace(tables), __file__, T=tables.dtype, Order=order, Group=group, Staged=staged, Cells=_CELLS)


def _function(rows: Rows, tables: Array) -> tuple:
    """The arguments that describe f, then the threads that share a row, and the rows of a block."""
    quads, order = tables.shape[1] // 4, move(rows.order, namespace(tables), np.int64)
    lanes = blocks(quads, blocks(quads, 32))
    height, at_once = min(256, _CELLS // max(lanes, len(order))), 256 // lanes
    return rows.slot, rows.t, order, len(order), tables, quads, lanes, height - height % at_once or height


@lru_cache(maxsize=8)
def _plans(quads: int) -> tuple[np.ndarray, int]:
    """The `plans` of `moments`, and the most quads that one reads. Place 0 is the weights', and marks idle threads.

    The pairs are the upper triangle, and the residual with each quad. In strips eight high, a block's share most quads.
    """
    pairs = np.array(np.nonzero(np.vstack([np.tri(quads).T, np.ones(quads)])))
    pairs = pairs[:, np.lexsort((pairs[1], pairs.min(axis=0) // 8))]
    plans, most = np.zeros((blocks(pairs.shape[1], 64), 3, 64), np.int32), 0
    for plan, own in zip(plans, np.split(pairs, range(64, pairs.shape[1], 64), axis=1), strict=True):
        used = np.unique(own)
        plan[0, 1 : 1 + len(used)], plan[1:, : own.shape[1]] = used, 1 + np.searchsorted(used, own)
        most = max(most, 1 + len(used))
    return plans, next(size for size in (12, 21, 32, 64) if size >= most)
