"""A training table, laid out for sweeps over the factors of a CP function."""

import math
from collections.abc import Sequence
from functools import cache, partial
from itertools import pairwise
from types import ModuleType
from typing import Any

import numpy as np

from tnbayes.backend import Array, namespace
from tnbayes.backend.threads import Workers
from tnbayes.features import FeatureMap
from tnbayes.kernels import form
from tnbayes.kernels.normal_equations import Column, Pieces, Rows, components

_WORK_PER_SHARD = 2e7  # multiply-adds: with fewer, another thread gains nothing
_FEW_COLUMNS = 14


def best_groups(n_columns: int, rank: int, xp: ModuleType) -> int:
    """G groups cost about `P^2 / G + P G` look-ups a row. At a high rank, those are the lesser part of a sweep."""
    gains = form("normal_equations", xp).GAINS_FROM_GROUPS and n_columns >= _FEW_COLUMNS and rank <= 4 * n_columns
    return round(0.8 * math.sqrt(n_columns)) if gains else 1


class Design:
    """What all chains share. After the P columns comes a constant one, whose factor is the components' weights.

    A factor's equations look up every other column, so a sweep costs P^2 look-ups a row. In `n_groups` groups, the
    product of the other groups is kept for each row, and is looked up as one more column: the last of each group.
    Within a group, the columns of order 1 come after the others.
    """

    def __init__(self, x: Array, maps: Sequence[FeatureMap], dtype: Any, n_groups: int = 1) -> None:
        self.xp, self.dtype, self.n_rows = (xp := namespace(x)), dtype, len(x)
        self.dims = [*(feature_map.dim_ for feature_map in maps), 1]
        self.columns, self.groups, self.places, orders, ends = [], [], [], [], [0]
        for group, members in enumerate(np.array_split(np.arange(len(self.dims)), n_groups)):
            slot, t = (xp.zeros((len(x), len(members) + (n_groups > 1)), dtype=kind) for kind in (np.int32, dtype))
            own_orders, free = np.ones(slot.shape[1], np.intp), list(range(len(members)))
            for p in members.tolist():
                if p < len(maps):
                    pieces = maps[p].pieces(x[:, p].astype(np.float64))
                else:
                    pieces = Pieces(np.zeros(1, np.intp), np.ones((1, 1, 1)), xp.zeros(len(x), dtype=np.intp), 0.0)
                n_intervals, order, _ = pieces.coefficients.shape
                place = free.pop(0 if order > 1 else -1)
                slot[:, place], t[:, place], own_orders[place] = ends[-1] + order * pieces.interval, pieces.t, order
                self.columns.append(Column.of(pieces, xp, dtype))
                self.places.append((group, place))
                orders.append(order)
                ends.append(ends[-1] + n_intervals * order)
            needed = max(1, int(np.sum(own_orders > 1)))
            is_short = 2 * needed <= len(members) and form("normal_equations", xp).TAKES_SHORT_T
            self.groups.append(Rows(slot, t[:, :needed].copy() if is_short else t, own_orders))
        self._ungrouped = cache(partial(Design, x, maps, dtype)) if n_groups > 1 else None
        self.slots = [slice(*pair) for pair in pairwise(ends)]
        self.kept = slice(ends[-1], ends[-1] + len(x) * (n_groups > 1))  # the slots of that product
        for rows in self.groups if n_groups > 1 else ():
            rows.slot[:, -1] = xp.arange(self.kept.start, self.kept.stop)
        self.ones = [xp.arange(n) % order == 0 for n, order in zip(np.diff(ends[:-1]).tolist(), orders, strict=False)]

    def __sizeof__(self) -> int:
        """Dask weighs this before it moves a shard."""
        return self.n_rows * len(self.columns) * (8 + np.dtype(self.dtype).itemsize)

    def network(self, rank: int, workers: Workers, *, intercept: bool = False) -> Network:
        """A rank that has outgrown the groups gets a design without them."""
        if self._ungrouped and best_groups(len(self.dims) - 1, rank - intercept, self.xp) == 1:
            return self._ungrouped().network(rank, workers, intercept=intercept)
        return Network(self, rank, workers, intercept=intercept)

    @staticmethod
    def bytes_needed(n_rows: int, maps: Sequence[FeatureMap], rank: int) -> float:
        """For the rows, and for the normal equations of one chain."""
        band = max(m.dim_ * (1 if m.width_ == 1 else max(m.width_, 3)) for m in maps) * rank**2
        return n_rows * (16 * len(maps) + 120 + 8 * rank * (best_groups(len(maps), rank, np) > 1)) + 40 * band


class Network:
    """The factors of one CP function on a design, as the kernels read them.

    With `intercept`, component 0 is exactly 1 in every column, also where the features can only come close to it.
    """

    def __init__(self, design: Design, rank: int, workers: Workers, *, intercept: bool = False) -> None:
        self._intercept, self._left_out = intercept, -1
        self.design, self._workers, self._kernel = design, workers, form("normal_equations", design.xp)
        self._width = rank + -rank % self._kernel.row_padding(design.dtype)
        self._tables = self._kernel.empty((design.kept.stop, self._width), design.dtype, design.xp)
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
        if self.design.places[p][0] != self._left_out:
            self._left_out = -1
        self._kernel.tabulate(self.design.columns[p], factor, table)
        if self._intercept and p < len(self.design.ones):
            table[:, 0] = self.design.ones[p]

    def values(self) -> Array:
        """f at every row."""
        out = self.design.xp.empty(self.design.n_rows, dtype=self.design.dtype)
        rows = self._group(len(self.design.groups) - 1)
        self._workers.map(lambda shard: self._kernel.values(rows, self._tables, shard, out), self._shards)
        return out

    def components(self, positions: Array) -> Array:
        """Each component's value at some rows, padded with zeros."""
        groups = self.design.groups
        members = (range(len(rows.order) - (len(groups) > 1)) for rows in groups)
        return math.prod(
            components(rows, self._tables, positions, own) for rows, own in zip(groups, members, strict=True)
        )

    def normal_equations(self, p: int, y: Array, weights: Array, reach: int = 1) -> tuple[Array, Array]:
        """The band, at least `reach` blocks wide, and the right side, for a change to factor p."""
        design, column, rank = self.design, self.design.columns[p], self._width
        shape = (design.dims[p], rank, max(reach, column.coefficients.shape[2]), rank)

        rows, place = self._group(design.places[p][0]), design.places[p][1]

        def sums(shard: slice) -> tuple[Array, Array]:
            band, right = (self._kernel.empty(size, design.dtype, design.xp) for size in (shape, shape[:2]))
            self._kernel.normal_equations(rows, self._tables, place, column, y, weights, shard, band, right)
            return band, right

        (band, right), *others = self._workers.map(sums, self._shards)
        for other_band, other_right in others:  # in a fixed order, so that results repeat
            band += other_band
            right += other_right
        return band, right

    def _group(self, group: int) -> Rows:
        """The rows of a group, with the product of the others up to date."""
        groups = self.design.groups
        if len(groups) > 1 and group != self._left_out:
            self._tables[self.design.kept] = 1
            for rows in groups[:group] + groups[group + 1 :]:
                self._workers.map(partial(self._kernel.multiply_up, rows, self._tables), self._shards)
            self._left_out = group
        return groups[group]
