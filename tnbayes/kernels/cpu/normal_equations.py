"""`tnbayes.kernels.normal_equations` in one pass over the rows. The tables are a whole number of vectors wide."""

from typing import Any

import numpy as np

from tnbayes.backend import Array
from tnbayes.kernels.cpu.jit import inner, kernel
from tnbayes.kernels.cpu.products import panel_product
from tnbayes.kernels.cpu.simd import (
    aligned_empty,
    full,
    lane_count,
    lanes_of,
    load,
    load_part,
    loader,
    prefetch,
    store,
    total,
)
from tnbayes.kernels.normal_equations import Column, Rows

_BLOCK = 48  # rows at a time: their z should stay in the first-level cache

row_padding = lane_count


def empty(shape: tuple[int, ...], dtype: Any, xp: Any) -> Array:
    return aligned_empty(shape, dtype)


def values(rows: Rows, tables: Array, shard: slice, out: Array) -> None:
    z = aligned_empty((_BLOCK, tables.shape[1]), tables.dtype)
    _values(*rows, tables, shard.start, shard.stop, np.empty(_BLOCK, np.int32), z, out)


def normal_equations(
    rows: Rows, tables: Array, p: int, column: Column, y: Array, weights: Array, shard: slice, band: Array, right: Array
) -> None:
    order, rank = column.coefficients.shape[1], tables.shape[1]
    # One vector of padding: rows a power of two apart would evict each other from the cache.
    block = aligned_empty((2, _BLOCK, rank + lane_count(tables.dtype)), tables.dtype)
    moments = aligned_empty((2 * order - 1, rank + 1, rank), tables.dtype)  # the last row is that of the residual
    space = block, np.empty((4, _BLOCK), tables.dtype), moments
    _normal_equations(*rows, tables, p, *column, y, weights, shard.start, shard.stop, *space, band, right)


def tabulate(column: Column, factor: Array, table: Array) -> None:
    _tabulate(column.first, column.coefficients, np.ascontiguousarray(factor, table.dtype), table)


def _passes(registers: int) -> tuple[Any, Any]:
    """The two passes over a block of rows, for components r and on that fill the given number of registers."""
    load = loader(registers)

    def multiply(
        slot: Array, t: Array, order: Array, tables: Array, index: Array, own: int, r: int, z: Array, f: Array
    ) -> None:
        """Write the product of all factors but that of column `own` to z, and add the product of all to f."""
        for n in range(len(index)):
            row = index[n]
            product = mine = full(load(tables, (0, r)), 1)
            for p in range(len(order)):
                first, a = np.intp(slot[row, p]), order[p] - 1
                factor = load(tables, (first + a, r))
                while a:  # Horner's rule
                    a -= 1
                    factor = factor * t[row, p] + load(tables, (first + a, r))
                if p == own:
                    mine = factor
                else:
                    product *= factor
            store(z, (n, r), product)
            f[n] += total(product * mine)

    def scale(source: Array, by: Array, residuals: Array, r: int, scaled: Array, side: Array, add: bool) -> None:
        """Write `by * source` to `scaled`, and its product with the residuals to `side`."""
        running = load(side, r) if add else full(load(side, r), 0)
        for n in range(len(residuals)):
            row = load(source, (n, r)) * by[n]
            store(scaled, (n, r), row)
            running += row * residuals[n]
        store(side, r, running)

    return inner(multiply, registers), inner(scale, registers)


(_multiply_4, _scale_4), (_multiply_2, _scale_2), (_multiply_1, _scale_1) = map(_passes, (4, 2, 1))


@inner
def _components(slot: Array, t: Array, order: Array, tables: Array, index: Array, own: int, z: Array, f: Array) -> None:
    lanes, rank = lanes_of(z), tables.shape[1]
    f[:] = 0
    for r in range(0, rank - 3 * lanes, 4 * lanes):
        _multiply_4(slot, t, order, tables, index, own, r, z, f)
    if rank & 2 * lanes:
        _multiply_2(slot, t, order, tables, index, own, rank & -4 * lanes, z, f)
    if rank & lanes:
        _multiply_1(slot, t, order, tables, index, own, rank - lanes, z, f)


@inner
def _scale(source: Array, by: Array, residuals: Array, scaled: Array, side: Array, add: bool) -> None:
    lanes, rank = lanes_of(side), len(side)
    for r in range(0, rank - 3 * lanes, 4 * lanes):
        _scale_4(source, by, residuals, r, scaled, side, add)
    if rank & 2 * lanes:
        _scale_2(source, by, residuals, rank & -4 * lanes, scaled, side, add)
    if rank & lanes:
        _scale_1(source, by, residuals, rank - lanes, scaled, side, add)


@inner
def _fetch(slot: Array, t: Array, y: Array, weights: Array, row: int) -> None:
    """Rows are visited in no order that the CPU could foresee."""
    last = slot.shape[1] - 1
    for p in range(0, last + 8, 8):
        prefetch(slot, (row, min(p, last)))
        prefetch(t, (row, min(p, last)))
    prefetch(y, row)
    prefetch(weights, row)


@kernel
def _values(
    slot: Array, t: Array, order: Array, tables: Array, start: int, stop: int, index: Array, z: Array, out: Array
) -> None:
    for block in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - block)
        for n in range(count):
            index[n] = block + n
        _components(slot, t, order, tables, index[:count], np.intp(-1), z, out[block : block + count])


@kernel
def _normal_equations(
    slot: Array,
    t: Array,
    orders: Array,
    tables: Array,
    p: int,
    first: Array,
    coefficients: Array,
    rows: Array,
    starts: Array,
    y: Array,
    weights: Array,
    start: int,
    stop: int,
    block: Array,
    numbers: Array,
    moments: Array,
    band: Array,
    right: Array,
) -> None:
    rank, lanes, zero = tables.shape[1], lanes_of(tables), full(tables, 0)
    z, scaled, positions, row_weights = block[0], block[1], numbers[0], numbers[1]
    for i in range(0, band.size, lanes):
        store(band, (0, 0, 0, i), zero)
    for i in range(0, right.size, lanes):
        store(right, (0, i), zero)
    for j in range(len(first)):
        begin, end = max(start, starts[j]), min(stop, starts[j + 1])
        for offset in range(begin, end, _BLOCK):
            index, later = rows[offset : min(offset + _BLOCK, end)], offset > begin
            residuals = numbers[2, : len(index)]
            _components(slot, t, orders, tables, index, p, z, residuals)
            for n in range(len(index)):
                _fetch(slot, t, y, weights, rows[min(offset + n + _BLOCK, len(rows) - 1)])
                row = index[n]
                positions[n], row_weights[n], residuals[n] = t[row, p], weights[row], y[row] - residuals[n]
            for m in range(len(moments)):
                _scale(scaled if m else z, positions if m else row_weights, residuals, scaled, moments[m, rank], later)
                for r in range(0, rank, lanes):  # the upper triangle only
                    panel_product(z[: len(index), r : r + lanes].T, scaled[:, r:], moments[m, r:, r:], later)
        if begin < end:
            _spread(moments, coefficients[j], numbers[3], band[first[j] :], right[first[j] :])
    for i in range(len(band)):  # every block is symmetric
        for b in range(min(coefficients.shape[2], len(band) - i)):
            for r in range(lanes, rank):
                for s in range(r - r % lanes):
                    band[i, r, b, s] = band[i, s, b, r]


@inner
def _spread(moments: Array, coefficients: Array, product: Array, band: Array, right: Array) -> None:
    """Add one interval's moments to the equations of the functions that are not 0 there."""
    (order, width), rank, lanes = coefficients.shape, right.shape[1], lanes_of(right)
    for i in range(width):
        for a in range(order):
            for r in range(0, rank, lanes):
                store(right, (i, r), load(right, (i, r)) + coefficients[a, i] * load(moments, (a, rank, r)))
        for b in range(width - i):
            for m in range(2 * order - 1):  # the product of two functions, as a polynomial
                product[m] = 0
                for a in range(max(0, m - order + 1), min(m + 1, order)):
                    product[m] += coefficients[a, i] * coefficients[m - a, i + b]
            for s in range(0, rank, lanes):
                for r in range(0, s + lanes, 4):
                    s0, s1 = load(band, (i, r, b, s)), load(band, (i, r + 1, b, s))
                    s2, s3 = load(band, (i, r + 2, b, s)), load(band, (i, r + 3, b, s))
                    for m in range(2 * order - 1):
                        share = product[m]
                        s0, s1 = s0 + share * load(moments, (m, r, s)), s1 + share * load(moments, (m, r + 1, s))
                        s2, s3 = s2 + share * load(moments, (m, r + 2, s)), s3 + share * load(moments, (m, r + 3, s))
                    store(band, (i, r, b, s), s0)
                    store(band, (i, r + 1, b, s), s1)
                    store(band, (i, r + 2, b, s), s2)
                    store(band, (i, r + 3, b, s), s3)


@kernel
def _tabulate(first: Array, coefficients: Array, factor: Array, table: Array) -> None:
    n_intervals, order, width = coefficients.shape
    for j in range(n_intervals):
        for a in range(order):
            for r in range(0, table.shape[1], lanes_of(table)):
                value = full(table, 0)
                for b in range(width):
                    value += coefficients[j, a, b] * load_part(factor, (first[j] + b, r))
                store(table, (j * order + a, r), value)
