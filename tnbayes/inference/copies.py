"""Rows that are copies of one another."""

from dataclasses import replace

import numpy as np

from tnbayes.backend import Array, move, namespace, to_numpy
from tnbayes.backend.shards import Sharded, each, first_rows, gathered, take
from tnbayes.backend.switch import for_sorting
from tnbayes.inference.base import Problem

_FEW_COPIES = 0.01  # a smaller share of the rows does no harm, and is not worth a second table in memory
_MOST_SHARDED_ROWS = 2**20  # whose hashes are fetched. A larger table has far more rows than f can follow one by one


def without_copies(problem: Problem) -> tuple[Problem, np.ndarray | None]:
    """The problem with copies merged into one row of their summed weight; if any were, each row's place in it."""
    if isinstance(problem.x, Sharded) and len(problem.x) > _MOST_SHARDED_ROWS:
        return problem, None
    sources = _sources(*gathered(_hashes, problem.x, problem.y))
    if np.mean(sources != np.arange(len(sources))) < _FEW_COPIES:
        return problem, None
    kept, place = np.unique(sources, return_inverse=True)
    x, weights = take(problem.x, kept), np.bincount(place, gathered(np.asarray, problem.row_weights))
    weights = each(_own, weights / weights.mean(), x, first_rows(x))
    return replace(problem, x=x, y=take(problem.y, kept), row_weights=weights), place


def row_hashes(*columns: Array) -> Array:
    """64 bits for each row."""
    key = namespace(*columns).zeros(len(columns[0]), dtype=np.uint64)
    for column in columns:
        key = (key ^ (column.astype(np.float64) + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        key ^= key >> np.uint64(29)
    return key


def _hashes(x: Array, y: np.ndarray) -> tuple[Array, Array]:
    x = for_sorting(x)
    return row_hashes(*x.T), row_hashes(move(y, namespace(x)))


def _own(values: np.ndarray, x: Array, first: int) -> np.ndarray:
    return values[first : first + len(x)].copy()


def _sources(x: Array, y: Array) -> np.ndarray:
    """For each row, from its hashes, the first row that it is a copy of: itself, if it is none.

    Independent noise would not repeat a target exactly, so copies look like proof that there is no noise. Where rows
    with equal inputs mostly differ in their targets, they are repeated measurements, and all of them stay.
    """
    xp = namespace(x)
    _, first, group, sizes = xp.unique(x, return_index=True, return_inverse=True, return_counts=True)
    is_copy = (xp.bincount(group, (y != y[first[group]]) * 1.0) == 0)[group] & (sizes[group] > 1)
    is_copy &= 2 * is_copy.sum() > (sizes[group] > 1).sum()
    return to_numpy(xp.where(is_copy, first[group], xp.arange(len(y))))
