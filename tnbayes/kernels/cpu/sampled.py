"""`tnbayes.kernels.sampled`, with components in the lanes and a model to a thread."""

import numpy as np

from tnbayes.backend import Array
from tnbayes.backend.threads import Workers
from tnbayes.kernels import formulas, sampled
from tnbayes.kernels.cpu.jit import inner, kernel
from tnbayes.kernels.cpu.shares import shares
from tnbayes.kernels.cpu.simd import aligned_zeros, full, lanes_of, load, load_part, padded, store, store_part
from tnbayes.kernels.cpu.sparse import entry
from tnbayes.kernels.sampled import Descent

_adam, _slope = inner(formulas.adam), inner(sampled.slope)


def descend(state: Descent, rows: Array, a: Array, b: Array, rates: Array, workers: Workers) -> None:
    n, size, rank = state.tables.shape

    def share(models: tuple[int, int]) -> None:
        work = aligned_zeros((4, size, padded(rank, a.dtype)), a.dtype)
        _descend(*state, rows, a, b, rates, work, *models)

    workers.map(share, shares(n, 10 * n * rows.size, workers))


def model_entries(tables: Array, rows: Array, workers: Workers) -> Array:
    out = np.empty((len(tables), rows.shape[1]), tables.dtype)
    workers.map(lambda models: _model_entries(tables, rows, out, *models), shares(len(out), 10 * out.size, workers))
    return out


@kernel
def _descend(
    tables: Array,
    firsts: Array,
    seconds: Array,
    pace: Array,
    decay: Array,
    floor: Array,
    loss: int,
    rows: Array,
    a: Array,
    b: Array,
    rates: Array,
    work: Array,
    start: int,
    stop: int,
) -> None:
    table, first, second, gradient = work[0], work[1], work[2], work[3]  # padded, so that stores reach later loads fast
    (size, width), lanes = table.shape, lanes_of(table)
    for model in range(start, stop):
        for i in range(size):
            for r in range(0, width, lanes):
                store(table, (i, r), load_part(tables, (model, i, r)))
                store(first, (i, r), load_part(firsts, (model, i, r)))
                store(second, (i, r), load_part(seconds, (model, i, r)))
        for step, rate in enumerate(rates):
            cells, t = rows[:, step], min(model, len(a) - 1)
            for e in range(cells.shape[1]):
                if a[t, step, e] == 0 and b[t, step, e] == 0:
                    continue
                slope = _slope(loss, entry(table, cells, e), a[t, step, e], b[t, step, e])
                for r in range(0, width, lanes):
                    for mode in range(len(cells)):
                        term = full(table, slope)
                        for other in range(len(cells)):
                            if other != mode:
                                term *= load(table, (cells[other, e], r))
                        store(gradient, (cells[mode, e], r), load(gradient, (cells[mode, e], r)) + term)
            for i in range(size):
                for r in range(0, width, lanes):
                    value = load(table, (i, r))
                    pull = load(gradient, (i, r)) + value * decay[model, i]
                    value, m, v = _adam(value, pull, load(first, (i, r)), load(second, (i, r)), rate * pace[model, i])
                    store(table, (i, r), max(value, floor[i])), store(gradient, (i, r), full(table, 0))
                    store(first, (i, r), m), store(second, (i, r), v)
        for i in range(size):
            for r in range(0, width, lanes):
                store_part(tables, (model, i, r), load(table, (i, r)))
                store_part(firsts, (model, i, r), load(first, (i, r)))
                store_part(seconds, (model, i, r), load(second, (i, r)))


@kernel
def _model_entries(tables: Array, rows: Array, out: Array, start: int, stop: int) -> None:
    for model in range(start, stop):
        for e in range(rows.shape[1]):
            out[model, e] = entry(tables[model], rows, e)
