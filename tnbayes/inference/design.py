"""A training table, laid out for sweeps over the factors of a CP function."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tnbayes.backend import Array, namespace
from tnbayes.backend.threads import Workers
from tnbayes.features import FeatureMap
from tnbayes.kernels import form
from tnbayes.kernels.normal_equations import Column, Pieces, Rows, components

_WORK_PER_SHARD = 2e7  # multiply-adds: with fewer, another thread gains nothing


class Design:
    """What all chains share. After the P columns comes a constant one, whose factor is the components' weights."""

    def __init__(self, x: Array, maps: Sequence[FeatureMap], dtype: Any) -> None:
        self.xp, self.dtype, self.n_rows = (xp := namespace(x)), dtype, len(x)
        self.dims = [*(feature_map.dim_ for feature_map in maps), 1]
        slot, t = (xp.empty((len(x), len(self.dims)), dtype=kind) for kind in (np.int32, dtype))
        self.columns, orders, ends = [], [], [0]
        for p in range(len(self.dims)):
            if p < len(maps):
                pieces = maps[p].pieces(x[:, p].astype(np.float64))
            else:
                pieces = Pieces(np.zeros(1, np.intp), np.ones((1, 1, 1)), xp.zeros(len(x), dtype=np.intp), 0.0)
            n_intervals, order, _ = pieces.coefficients.shape
            slot[:, p], t[:, p] = ends[-1] + order * pieces.interval, pieces.t
            self.columns.append(Column.of(pieces, xp, dtype))
            orders.append(order)
            ends.append(ends[-1] + n_intervals * order)
        self.rows = Rows(slot, t, np.array(orders))
        self.slots = [slice(*pair) for pair in pairwise(ends)]
        self.ones = [xp.arange(n) % order == 0 for n, order in zip(np.diff(ends[:-1]).tolist(), orders, strict=False)]

    def __sizeof__(self) -> int:
        """Dask weighs this before it moves a shard."""
        return self.rows.slot.nbytes + self.rows.t.nbytes + sum(column.rows.nbytes for column in self.columns)

    def network(self, rank: int, workers: Workers, *, intercept: bool = False) -> "Network":
        return Network(self, rank, workers, intercept=intercept)

    @staticmethod
    def bytes_needed(n_rows: int, maps: Sequence[FeatureMap], rank: int) -> float:
        """For the rows, and for the normal equations of one chain."""
        band = max(m.dim_ * (1 if m.width_ == 1 else max(m.width_, 3)) for m in maps) * rank**2
        return n_rows * (16 * len(maps) + 120) + 40 * band


class Network:
    """The factors of one CP function on a design, as the kernels read them.

    With `intercept`, component 0 is exactly 1 in every column, also where the features can only come close to it.
    """

    def __init__(self, design: Design, rank: int, workers: Workers, *, intercept: bool = False) -> None:
        self._intercept = intercept
        self.design, self._workers, self._kernel = design, workers, form("normal_equations", design.xp)
        self._width = rank + -rank % self._kernel.row_padding(design.dtype)
        self._tables = self._kernel.empty((design.slots[-1].stop, self._width), design.dtype, design.xp)
        self._tables[...] = 0
        count = int(
            np.clip(design.n_rows * self._width**2 / _WORK_PER_SHARD, 1, workers.count if design.xp is np else 1)
        )
        self._shards = [
            slice(*pair) for pair in pairwise(np.linspace(0, design.n_rows, count + 1).astype(int).tolist())
        ]

    def set_factor(self, p: int, factor: Array) -> None:
        """`factor` is (d, R)."""
        table = self._tables[self.design.slots[p]]
        self._kernel.tabulate(self.design.columns[p], factor, table)
        if self._intercept and p < len(self.design.ones):
            table[:, 0] = self.design.ones[p]

    def values(self) -> Array:
        """f at every row."""
        out = self.design.xp.empty(self.design.n_rows, dtype=self.design.dtype)
        self._workers.map(lambda shard: self._kernel.values(self.design.rows, self._tables, shard, out), self._shards)
        return out

    def components(self, positions: Array) -> Array:
        """Each component's value at some rows, padded with zeros."""
        return components(self.design.rows, self._tables, positions, range(len(self.design.dims)))

    def normal_equations(self, p: int, y: Array, weights: Array, reach: int = 1) -> tuple[Array, Array]:
        """The band, at least `reach` blocks wide, and the right side, for a change to factor p."""
        design, column, rank = self.design, self.design.columns[p], self._width
        shape = (design.dims[p], rank, max(reach, column.coefficients.shape[2]), rank)

        def sums(shard: slice) -> tuple[Array, Array]:
            band, right = (self._kernel.empty(size, design.dtype, design.xp) for size in (shape, shape[:2]))
            self._kernel.normal_equations(design.rows, self._tables, p, column, y, weights, shard, band, right)
            return band, right

        (band, right), *others = self._workers.map(sums, self._shards)
        for other_band, other_right in others:  # in a fixed order, so that results repeat
            band += other_band
            right += other_right
        return band, right
