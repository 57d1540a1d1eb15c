"""Passes over the stored entries of a sparse tensor.

The factors are stacked in one `table`, (sum of the sizes, R), and an entry names its row of that table in each mode.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tnbayes.backend import Array, namespace, row_blocks


class Slices(NamedTuple):
    """Entries grouped by their index in one mode: slice i holds entries `starts[i]` to `starts[i + 1]`."""

    starts: Array  # (I + 1,) int64
    rows: Array  # (n, N - 1) int32: the table's rows in the other modes
    values: Array  # (K, n): K values for each entry


def group(rows: Array, values: Array, mode: int, first: int, size: int) -> Slices:
    """The slices of a mode whose table rows start at `first`, from `rows` (N, n). Entries keep their order."""
    xp = namespace(rows)
    order = xp.argsort(rows[mode], kind="stable")
    starts = xp.searchsorted(rows[mode][order], xp.arange(first, first + size + 1, dtype=rows.dtype))
    others = xp.stack([row[order] for other, row in enumerate(rows) if other != mode], axis=1)
    return Slices(starts, others, xp.stack([row[order] for row in values]))


def mttkrp(starts: Array, rows: Array, values: Array, table: Array, out: Array, workers: Any) -> None:
    """`out[i] = sum over the entries e of slice i of values[e] prod_k table[rows[e, k]]`."""
    xp = namespace(table)
    out.fill(0)
    step = max(len(out), row_blocks(max(len(rows), 1), table.shape[1], xp)[0].stop)
    for top in range(0, len(rows), step):
        block = slice(top, top + step)
        terms = math.prod((table[index] for index in rows[block].T), start=values[block, None])
        out += segment_sums(terms, xp.clip(starts - top, 0, len(terms)))


def squared_residual(rows: Array, values: Array, base: float, scale: float, table: Array, workers: Any) -> Array:
    """`sum w |scale x - model|^2` and `sum |model|^2` over the entries at `rows`, (N, n), in float64 like the table.

    `values` holds `w x` and, if it has a second row, `w - base`; otherwise w is 1.
    """
    xp = namespace(table)
    sums = xp.zeros(2)
    for block in row_blocks(rows.shape[1], len(rows) * table.shape[1], xp):
        model = table[rows[:, block]].prod(axis=0).sum(axis=1)
        w = (values[1, block].real + base).astype(np.float64) if len(values) > 1 else 1.0
        residual = values[0, block].astype(table.dtype) * scale / (w + (w == 0)) - model
        sums += xp.stack([(w * xp.abs(residual) ** 2).sum(), (xp.abs(model) ** 2).sum()])
    return sums


def segment_sums(terms: Array, starts: Array) -> Array:
    """The sums of `terms[starts[i]:starts[i + 1]]` along the first axis, in double precision and a fixed order."""
    xp = namespace(terms)
    running = xp.zeros((len(terms) + 1, *terms.shape[1:]), np.promote_types(terms.dtype, np.float64))
    running[1:] = xp.cumsum(terms, axis=0, dtype=running.dtype)
    return running[starts[1:]] - running[starts[:-1]]
