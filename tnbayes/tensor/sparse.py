"""Sparse tensors, in memory proportional to their stored entries."""

import math
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tnbayes.backend import Array, namespace
from tnbayes.backend.threads import Workers
from tnbayes.kernels import form_for
from tnbayes.kernels.sparse import Slices, segment_sums


class Entries:
    """Cells of a tensor, at `indices` (N, n), with K `values` each, (K, n)."""

    def __init__(self, shape: tuple[int, ...], indices: Array, values: Array) -> None:
        xp = namespace(values)
        self.shape, self.values, self.offsets = shape, xp.ascontiguousarray(values), [0, *accumulate(shape)]
        self._first = xp.asarray(self.offsets[:-1], dtype=np.int32)[:, None]
        self.rows = xp.ascontiguousarray(indices.astype(np.int32, copy=False) + self._first)  # of the stacked factors

    @property
    def indices(self) -> Array:
        return self.rows - self._first

    def indices_of(self, entries: Array) -> Array:
        """(N, *entries.shape)."""
        return (self.rows[:, entries.reshape(-1)] - self._first).reshape(-1, *entries.shape)

    @cached_property
    def slices(self) -> list[Slices]:
        group = form_for("sparse", self.values).group
        return [group(self.rows, self.values, m, self.offsets[m], size) for m, size in enumerate(self.shape)]


class SparseProducts:
    """What `DimensionTree` is for a dense tensor, for the tensor that holds value `which` of some entries."""

    def __init__(self, entries: Entries, which: int, width: int, workers: Workers) -> None:
        empty = form_for("contractions", entries.values).empty
        self._table = empty((entries.offsets[-1], width), entries.values)
        self._out = empty((max(entries.shape), width), entries.values)
        self._slices, self._which, self._workers = entries.slices, which, workers
        self._mttkrp = form_for("sparse", entries.values).mttkrp
        self.columns = [self._table[None, start:stop] for start, stop in pairwise(entries.offsets)]

    def forget(self) -> None:
        """Nothing is kept between calls."""

    def mttkrp(self, mode: int) -> Array:
        starts, rows, values = self._slices[mode]
        out = self._out[: len(starts) - 1]
        self._mttkrp(starts, rows, values[self._which], self._table, out, self._workers)
        return out[None]


def sum_repeats(shape: tuple[int, ...], indices: Array, values: Array) -> tuple[Array, Array]:
    """The distinct cells, and the sums of each one's `values`, which are finite and (K, n)."""
    xp = namespace(values)
    if math.prod(shape) < 2**63:
        keys = xp.zeros((1, indices.shape[1]), np.int64)
        for index, size in zip(indices, shape, strict=True):
            keys *= size
            keys += index
        if (xp.diff(keys[0]) > 0).all() or (xp.diff(xp.sort(keys[0])) > 0).all():  # far quicker than argsort
            return indices, values
        order = xp.argsort(keys[0])
    else:
        keys, order = indices, xp.lexsort(indices[::-1])
    keys = keys[:, order]
    is_new = xp.concatenate([xp.ones(1, bool), (keys[:, 1:] != keys[:, :-1]).any(axis=0)])
    firsts, repeats = xp.flatnonzero(is_new), xp.flatnonzero(~is_new)
    sums = values[:, order[firsts]]
    if len(repeats):
        ends = xp.concatenate([firsts, xp.full(1, len(order))])
        sums += segment_sums(values[:, order[repeats]].T, ends - xp.arange(len(ends))).T
    return indices[:, order[firsts]], sums


def is_sparse(tensor: Any) -> bool:
    """SciPy's and pydata's sparse arrays have `asformat`. Anything else with `coords` must have `data` and `shape`."""
    return hasattr(tensor, "asformat") or (hasattr(tensor, "coords") and not hasattr(tensor, "__array__"))
