"""`tnbayes.kernels.normal_equations` in two passes over batches of sorted rows: z, then its moments by tile."""

from functools import lru_cache
from typing import Any

import numpy as np

from tnbayes.backend import Array, move, namespace
from tnbayes.backend.cuda import Program, blocks, program
from tnbayes.kernels.normal_equations import Column, Rows, empty

__all__ = ["empty", "normal_equations", "row_padding", "tabulate", "values"]

_BATCH_BYTES = 2**29  # of records
_BLOCKS = 4096  # that a batch is cut into: a few for each place on a large GPU


def row_padding(dtype: Any) -> int:
    return 4


def values(rows: Rows, tables: Array, shard: slice, out: Array) -> None:
    function = _function(Rows(rows.slot[shard], rows.t[shard], rows.order), tables)
    n_rows = shard.stop - shard.start
    _program(tables)("values", blocks(n_rows, 256 // function[-1]), 256, *function, n_rows, out[shard])


def normal_equations(
    rows: Rows, tables: Array, p: int, column: Column, y: Array, weights: Array, shard: slice, band: Array, right: Array
) -> None:
    xp, (n_intervals, order, width), (dim, rank, reach, _) = namespace(tables), column.coefficients.shape, band.shape
    group, n_rows = min(order * order, 3), shard.stop - shard.start
    launch, function, n_groups = _program(tables, group), _function(rows, tables), blocks(2 * order - 1, group)
    pairs, length = move(_pairs(rank // 4), xp), rank + 4 + 4 * n_groups
    across, most = n_groups * blocks(len(pairs), 64), min(n_rows, _BATCH_BYTES // (tables.itemsize * length))
    height = max(64, blocks(most, blocks(_BLOCKS, across)))
    batch, planes = blocks(most, height) * height, (n_groups * group, rank + 1, rank)
    starts = move(np.clip(column.starts, shard.start, shard.stop) - shard.start, xp)
    records = xp.empty((batch, length), dtype=tables.dtype)
    sums = xp.empty((blocks(n_rows, height) + n_intervals, *planes), dtype=tables.dtype)
    y, weights = xp.ascontiguousarray(y), xp.ascontiguousarray(weights)
    for start in range(0, n_rows, batch):
        index, n = column.rows[shard.start + start :], min(batch, n_rows - start)
        launch("gather", blocks(n, 256 // function[-1]), 256, *function, n, p, index, y, weights, n_groups, records)
        tiles = starts, n_intervals, start, start + n, height
        launch(
            "moments", (across, blocks(n, height)), 64, records, rank // 4, n_groups, pairs, len(pairs), *tiles, sums
        )
    moments, size = xp.empty((n_intervals, *planes)), sums.size // len(sums)
    warps = min(16, blocks(len(sums), 4 * n_intervals))
    launch("add_tiles", n_intervals * blocks(size, 32), 32 * warps, sums, size, starts, height, moments)
    basis, grid = (column.first, column.coefficients, n_intervals, order, width), dim * reach * (rank + 1) * rank
    launch("assemble", blocks(grid, 128), 128, moments, planes[0], *basis, dim, rank, reach, band, right)


def tabulate(column: Column, factor: Array, table: Array) -> None:
    factor = namespace(table).ascontiguousarray(factor, dtype=np.float64)
    basis = column.first, column.coefficients, *column.coefficients.shape[1:]
    _program(table)("tabulate", blocks(table.size, 128), 128, *basis, factor, factor.shape[1], *table.shape, table)


def _program(tables: Array, group: int = 3) -> Program:
    return program(namespace(tables), __file__, T=tables.dtype, Group=group)


def _function(rows: Rows, tables: Array) -> tuple:
    """The arguments that describe f. The last is the number of threads that share a row."""
    quads, order = tables.shape[1] // 4, move(rows.order, namespace(tables), np.int64)
    return rows.slot, rows.t, order, len(order), tables, quads, blocks(quads, blocks(quads, 32))


@lru_cache(maxsize=8)
def _pairs(quads: int) -> np.ndarray:
    """The upper triangle, and the residual with each quad. In strips eight high, threads share their loads."""
    left, right = np.nonzero(np.vstack([np.tri(quads).T, np.ones(quads)]))
    return np.column_stack([left, right])[np.lexsort((right, left // 8))].astype(np.int32)
