"""`tnbayes.kernels.normal_equations` in one pass over the rows. The tables are a whole number of vectors wide."""

from typing import Any

import numpy as np

from tnbayes.backend import Array
from tnbayes.kernels.cpu.jit import brief_kernel, inner, kernel
from tnbayes.kernels.cpu.products import matmul, panel_product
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
_MOMENT_BYTES = 2**17  # of moments that wait to be added to the band

GAINS_FROM_GROUPS = TAKES_SHORT_T = True
row_padding = lane_count


def empty(shape: tuple[int, ...], dtype: Any, xp: Any) -> Array:
    return aligned_empty(shape, dtype)


def values(rows: Rows, tables: Array, shard: slice, out: Array) -> None:
    z = aligned_empty((_BLOCK, tables.shape[1]), tables.dtype)
    _products(*rows, tables, (shard.start, shard.stop), np.empty(_BLOCK, np.int32), z, out, False)


def multiply_up(rows: Rows, tables: Array, shard: slice) -> None:
    index, unused = np.empty(_BLOCK, np.int32), np.empty(_BLOCK, tables.dtype)
    _products(*rows, tables, (shard.start, shard.stop), index, tables[rows.slot[0, -1] :], unused, True)


def normal_equations(
    rows: Rows, tables: Array, p: int, column: Column, y: Array, weights: Array, shard: slice, band: Array, right: Array
) -> None:
    (_, order, width), rank, dtype = column.coefficients.shape, tables.shape[1], tables.dtype
    planes, pairs = max(2 * order - 1, min(48, _MOMENT_BYTES // tables[0].nbytes // rank)), width * (width + 1) // 2
    space = (
        aligned_empty((2, _BLOCK, rank + lane_count(dtype)), dtype),  # rows a power of two apart would evict each other
        np.empty((3, _BLOCK), dtype),
        aligned_empty((planes + pairs, rank + 1, rank), dtype),
        np.empty((planes, pairs + lane_count(dtype)), dtype),
    )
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
def _fetch(slot: Array, t: Array, tables: Array, y: Array, weights: Array, row: int) -> None:
    """Rows are visited in no order that the CPU could foresee."""
    last = slot.shape[1] - 1
    for p in range(0, last + 8, 8):
        prefetch(slot, (row, min(p, last)))
        prefetch(t, (row, min(p, t.shape[1] - 1)))
    if slot[len(slot) - 1, last] - slot[0, last] == len(slot) - 1:  # the last column has a slot for each row
        for r in range(0, tables.shape[1], 8):
            prefetch(tables, (slot[0, last] + row, r))
    prefetch(y, row)
    prefetch(weights, row)


@kernel
def _products(
    slot: Array, t: Array, order: Array, tables: Array, rows: tuple, index: Array, z: Array, f: Array, all_z: bool
) -> None:
    """The components go to z, and their sum to f. One of the two has room for all rows, and the other for a block."""
    for block in range(rows[0], rows[1], _BLOCK):
        count, z_from, f_from = min(_BLOCK, rows[1] - block), block * all_z, block * (1 - all_z)
        for n in range(count):
            index[n] = block + n
        _components(slot, t, order, tables, index[:count], np.intp(-1), z[z_from:], f[f_from : f_from + count])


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
    matrices: Array,
    shares: Array,
    band: Array,
    right: Array,
) -> None:
    """The moments of intervals that have the same functions pile up in `matrices`, and go to the band together.

    Below each moment is that of the residual. `shares[plane, pair]` is a moment's part in a pair of functions.
    """
    rank, lanes, n_moments, piled = tables.shape[1], lanes_of(tables), 2 * orders[p] - 1, np.intp(0)
    z, scaled, positions, row_weights, zero = block[0], block[1], numbers[0], numbers[1], full(tables, 0)
    own = min(p, t.shape[1] - 1)
    for i in range(0, band.size, lanes):
        store(band, (0, 0, 0, i), zero)
    for i in range(0, right.size, lanes):
        store(right, (0, i), zero)
    for j in range(len(first)):
        begin, end, moments = max(start, starts[j]), min(stop, starts[j + 1]), matrices[piled : piled + n_moments]
        for offset in range(begin, end, _BLOCK):
            index, later = rows[offset : min(offset + _BLOCK, end)], offset > begin
            residuals = numbers[2, : len(index)]
            _components(slot, t, orders, tables, index, p, z, residuals)
            for n in range(len(index)):
                _fetch(slot, t, tables, y, weights, rows[min(offset + n + _BLOCK, len(rows) - 1)])
                row = index[n]
                positions[n], row_weights[n], residuals[n] = t[row, own], weights[row], y[row] - residuals[n]
            for m in range(n_moments):
                _scale(scaled if m else z, positions if m else row_weights, residuals, scaled, moments[m, rank], later)
                for r in range(0, rank, lanes):  # the upper triangle only
                    panel_product(z[: len(index), r : r + lanes].T, scaled[:, r:], moments[m, r:, r:], later)
        if begin < end:
            _share_out(moments, coefficients[j], shares[piled:], right[first[j] :])
            piled += n_moments
        if piled and (j + 1 == len(first) or first[j + 1] != first[j] or piled + n_moments > len(shares)):
            _add_pile(matrices, shares[:piled, :-lanes].T, coefficients.shape[2], band[first[j] :])
            piled = np.intp(0)
    for i in range(len(band)):  # every block is symmetric
        for b in range(min(coefficients.shape[2], len(band) - i)):
            for r in range(lanes, rank):
                for s in range(r - r % lanes):
                    band[i, r, b, s] = band[i, s, b, r]


@inner
def _share_out(moments: Array, coefficients: Array, shares: Array, right: Array) -> None:
    """Add an interval's part of the right side, and multiply out each pair of its polynomials."""
    (order, width), rank, pair = coefficients.shape, right.shape[1], 0
    for i in range(width):
        for a in range(order):
            for r in range(0, rank, lanes_of(right)):
                store(right, (i, r), load(right, (i, r)) + coefficients[a, i] * load(moments, (a, rank, r)))
        for m in range(2 * order - 1):
            for other in range(i, width, lanes_of(right)):  # lanes past the last pair are overwritten by the next i
                share = full(right, 0)
                for a in range(max(0, m - order + 1), min(m + 1, order)):
                    share += coefficients[a, i] * load_part(coefficients, (m - a, other))
                store(shares, (m, pair + other - i), share)
        pair += width - i


@inner
def _add_pile(matrices: Array, shares: Array, width: int, band: Array) -> None:
    rank, lanes, sums = band.shape[1], lanes_of(band), matrices[len(matrices) - len(shares) :]
    for r in range(rank):
        matmul(shares, matrices[:, r, r - r % lanes :], sums[:, r, r - r % lanes :], False)
    pair = 0
    for i in range(width):
        for b in range(width - i):
            for r in range(rank):
                for s in range(r - r % lanes, rank, lanes):
                    store(band, (i, r, b, s), load(band, (i, r, b, s)) + load(sums, (pair, r, s)))
            pair += 1


@brief_kernel
def _tabulate(first: Array, coefficients: Array, factor: Array, table: Array) -> None:
    n_intervals, order, width = coefficients.shape
    for j in range(n_intervals):
        for a in range(order):
            for r in range(0, table.shape[1], lanes_of(table)):
                value = full(table, 0)
                for b in range(width):
                    value += coefficients[j, a, b] * load_part(factor, (first[j] + b, r))
                store(table, (j * order + a, r), value)
