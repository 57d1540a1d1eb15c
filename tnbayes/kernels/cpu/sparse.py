"""`tnbayes.kernels.sparse`, with components in the lanes."""

from itertools import pairwise
from typing import Any

import numpy as np

from tnbayes.backend import Array
from tnbayes.backend.threads import Workers
from tnbayes.kernels.cpu.jit import inner, kernel
from tnbayes.kernels.cpu.shares import shares
from tnbayes.kernels.cpu.simd import full, lanes_of, load_part, total
from tnbayes.kernels.cpu.wide import partial_access
from tnbayes.kernels.sparse import Slices

_RUN = 1024  # entries that are summed before the sum is added to the result: rounding errors then grow slowly


def group(rows: Array, values: Array, mode: int, first: int, size: int) -> Slices:
    slices = Slices(np.zeros(size + 2, np.int64), np.empty((rows.shape[1], len(rows) - 1), np.int32), values.copy())
    _counting_sort(rows, values, mode, first, *slices)
    return slices._replace(starts=slices.starts[:-1])


def mttkrp(starts: Array, rows: Array, values: Array, table: Array, out: Array, workers: Workers) -> None:
    out.fill(0)
    cuts = [start for start, _ in shares(len(rows), rows.size * (1 + table[0].nbytes / 64), workers)]
    bounds = [*starts.searchsorted(cuts).tolist(), len(out)]
    workers.map(lambda slices: _mttkrp(starts, rows, values, table, out, *slices), pairwise(bounds))


def squared_residual(rows: Array, values: Array, base: float, scale: float, table: Array, workers: Workers) -> Array:
    arguments = rows, values, values.dtype.type(base), scale, table
    ranges = shares(rows.shape[1], rows.size * (2 + table[0].nbytes / 64), workers)
    return np.sum(workers.map(lambda entries: _squared_residual(*arguments, *entries), ranges), axis=0)


@kernel
def _counting_sort(
    rows: Array, values: Array, mode: int, first: int, starts: Array, others: Array, sorted_values: Array
) -> None:
    for row in rows[mode]:
        starts[row - first + 2] += 1
    for i in range(2, len(starts)):
        starts[i] += starts[i - 1]
    for e in range(rows.shape[1]):  # each slice's cursor ends where the next slice starts
        at = starts[rows[mode, e] - first + 1]
        starts[rows[mode, e] - first + 1] = at + 1
        for k in range(len(rows) - 1):
            others[at, k] = rows[k + (k >= mode), e]
        for k in range(len(values)):
            sorted_values[k, at] = values[k, e]


def _adder(registers: int) -> Any:
    load, store = partial_access(registers)

    def add(rows: Array, values: Array, table: Array, out: Array, i: int, r: int) -> None:
        sums, n_others = full(load(out, (i, r)), 0), rows.shape[1]
        for e in range(len(rows)):
            term = load(table, (rows[e, 0], r))
            if n_others > 1:  # orders 3 and 4 need no loop
                term *= load(table, (rows[e, 1], r))
            if n_others > 2:
                term *= load(table, (rows[e, 2], r))
                for k in range(3, n_others):
                    term *= load(table, (rows[e, k], r))
            sums += term * values[e]
        store(out, (i, r), load(out, (i, r)) + sums)

    return inner(add, registers)


_add_1, _add_2, _add_4 = _adder(1), _adder(2), _adder(4)


@kernel
def _mttkrp(starts: Array, rows: Array, values: Array, table: Array, out: Array, start: int, stop: int) -> None:
    width, lanes = table.shape[1], lanes_of(table)
    for i in range(start, stop):
        for top in range(starts[i], starts[i + 1], _RUN):
            end = min(top + _RUN, starts[i + 1])
            for r in range(0, width, 4 * lanes):
                if width - r <= lanes:
                    _add_1(rows[top:end], values[top:end], table, out, i, r)
                elif width - r <= 2 * lanes:
                    _add_2(rows[top:end], values[top:end], table, out, i, r)
                else:
                    _add_4(rows[top:end], values[top:end], table, out, i, r)


@kernel
def _squared_residual(
    rows: Array, values: Array, base: float, scale: float, table: Array, start: int, stop: int
) -> tuple[float, float]:
    residuals = squares = 0.0
    for e in range(start, stop):
        model, w = entry(table, rows, e), values[1, e] + base if len(values) > 1 else 1.0
        residuals += w * (values[0, e] * scale / w - model) ** 2 if w else 0
        squares += model * model
    return residuals, squares


@inner
def entry(table: Array, rows: Array, e: int) -> float:
    """The model's value in the cell whose table rows are `rows[:, e]`."""
    sums = full(table, 0)
    for r in range(0, table.shape[1], lanes_of(table)):
        term = load_part(table, (rows[0, e], r))
        for k in range(1, len(rows)):
            term *= load_part(table, (rows[k, e], r))
        sums += term
    return total(sums)
