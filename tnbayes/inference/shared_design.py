"""A training table, laid out for sweeps over a CP tensor that K candidate feature maps share."""

import operator
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from types import ModuleType
from typing import Any

import numpy as np

from tnbayes.backend import Array, move, require_memory, row_blocks
from tnbayes.backend.threads import Workers
from tnbayes.features.candidates import Candidates, Nodes
from tnbayes.features.pieces import nodes
from tnbayes.kernels import form
from tnbayes.kernels.normal_equations import Rows

CURE = "Lower the rank, the dim or the number of candidates, or use dtype='float32'."
GPU_SHARE = 0.02  # of the work, that counts towards taking a GPU: a CPU is good at these dense products
_WORK_PER_SHARD = 3e6  # multiply-adds: with fewer, another thread gains nothing


def number_type(columns: Sequence[Candidates], dtype: Any = np.float64) -> np.dtype:
    """The type of the weights, in the precision of `dtype`."""
    return np.result_type(dtype, np.complex64 if any(column.is_quantized for column in columns) else dtype)


def row_work(columns: Sequence[Candidates], rank: int) -> float:
    """About the multiply-adds that a row costs in one factor's normal equations."""
    width, dim = rank * number_type(columns).itemsize // 8, max(column.dim_ for column in columns)
    return (dim * width) ** 2 / 2 + 16 * len(columns[0].maps) * width


class SharedDesign:
    """After the P columns comes a constant one, whose one mode holds the components' weights."""

    def __init__(self, x: Array, columns: Sequence[Candidates], xp: ModuleType, dtype: Any) -> None:
        self.columns, self.xp, self.dtype, self.n_rows = columns, xp, dtype, len(x)
        self.number, self.wide = number_type(columns, dtype), number_type(columns)
        self.n_candidates, x = len(columns[0].maps), move(x, xp)
        self.modes: list[tuple[int, int]] = []  # each one's column, and its place there
        self.values, self.features, self.own_rows, self._to_powers, ends = [], [], [], [], [0]
        constant = Nodes(xp.ones((1, self.n_candidates, 1, 1)), 1, xp.zeros(len(x), dtype=np.intp), xp.zeros(len(x)))
        for p in range(len(columns) + 1):
            values, order, interval, t = columns[p].nodes(x[:, p].astype(np.float64)) if p < len(columns) else constant
            values, slot = values.astype(self.wide, copy=False), (order * interval).astype(np.int32)
            ends.append(ends[-1] + len(values))
            self.own_rows.append(Rows(slot[:, None], t.astype(dtype)[:, None], np.array([order])))
            self._to_powers.append(move(nodes(order)[1], xp) if order > 1 else None)
            self.values.append(values.reshape(-1, *values.shape[2:]))
            self.modes += [(p, q) for q in range(values.shape[2])]
            self.features += [self.table(p, xp.ascontiguousarray(mode)) for mode in values.transpose(2, 0, 3, 1)]
        slot, t, order = zip(*self.own_rows, strict=True)
        slot = xp.concatenate(slot, axis=1) + move(ends[:-1], xp, np.int32)
        self.rows = Rows(slot, xp.concatenate(t, axis=1), np.concatenate(order))
        self.slots = [slice(*pair) for pair in pairwise(ends)]

    def table(self, p: int, values: Array) -> Array:
        """The coefficients of the polynomials through values at column p's nodes, in the precision of the fit."""
        if (to_powers := self._to_powers[p]) is not None:
            by_interval = values.view(np.float64).reshape(len(values) // len(to_powers), len(to_powers), -1)
            values = (to_powers @ by_interval).view(self.wide).reshape(values.shape)
        return values.astype(self.number, copy=False)

    @staticmethod
    def bytes_needed(n_rows: int, columns: Sequence[Candidates], rank: int, dtype: Any) -> float:
        """For the rows, and for one network and its normal equations."""
        per_row = 24 * len(columns) + 120 + len(columns[0].maps) * (rank * number_type(columns, dtype).itemsize + 32)
        return n_rows * per_row + 128 * row_work(columns, rank)


class SharedNetwork:
    """The factors and the candidates' weights lambda, as the kernels read them.

    While a column's modes are updated, the product of the other columns is kept for every row: (N, K, R). It is
    multiplied up afresh for each column, so nothing is ever divided out. With `intercept`, lambda spares component 0.
    """

    def __init__(self, design: SharedDesign, rank: int, workers: Workers, *, intercept: bool = False) -> None:
        xp, shape = design.xp, (design.n_candidates, rank)
        self.design, self._workers, self._kernel = design, workers, form("candidates", xp)
        self._factors = [xp.zeros((*values.shape[1:], rank), dtype=design.wide) for values in design.values]
        self.mix, self._first_mixed = xp.full(shape, 1 / design.n_candidates), int(intercept)
        n_bytes = (design.n_rows + 3 * design.slots[-1].stop) * self.mix.size * design.number.itemsize
        require_memory(n_bytes, xp, "This fit", CURE)  # only now is the number of slots known
        empty = form("normal_equations", xp).empty
        self._tables = empty((design.slots[-1].stop, *shape), design.number, xp)
        self._others = empty((design.n_rows, *shape), design.number, xp)
        self._last, self._stale, self._left_out = len(design.columns), set(range(len(design.slots))), -1
        # In a column of one mode, the product of the other modes never changes.
        self._ones = {p: self._table(p, 0) for p, column in enumerate(design.columns) if column.n_modes == 1}
        count = min(design.n_rows * row_work(design.columns, rank) / _WORK_PER_SHARD, workers.count, design.n_rows)
        count = max(1, int(count)) if xp is np else 1
        self._shards = [slice(design.n_rows * i // count, design.n_rows * (i + 1) // count) for i in range(count)]
        self._blocks = [  # short enough for Ctrl-C to be heard, and for sums in float32
            [slice(shard.start + b.start, shard.start + b.stop) for b in row_blocks(shard.stop - shard.start, 32, xp)]
            for shard in self._shards
        ]

    def set_factor(self, mode: int, factor: Array) -> None:
        """`factor` is (d, R), or longer and padded with zeros."""
        p, q = self.design.modes[mode]
        self._factors[p][q] = factor[: self._factors[p].shape[1]]
        self._touch(p)

    def set_lambdas(self, lambdas: Array) -> None:
        self.mix[:, self._first_mixed :] = lambdas[:, None]
        self._touch(self._last)

    def products(self) -> Array:
        """Each candidate's components at every row, without lambda and the components' weights: (N, K, R)."""
        self._leave_out(self._last)
        return self._others

    def candidate_values(self, weights: Array) -> Array:
        """Each candidate's function at every row, for some weights of the components: (N, K), in double precision."""
        design, products, weights = self.design, self.products(), weights.astype(self.design.number)
        out = design.xp.empty(products.shape[:2], dtype=design.wide)

        def fill(shard: slice) -> None:
            out[shard] = (products[shard].reshape(-1, len(weights)) @ weights).reshape(-1, design.n_candidates)

        self._workers.map(fill, self._shards)
        return out

    def gram(self, mode: int, y: Array, weights: Array) -> tuple[Array, Array]:
        """`A^T diag(weights) A` and `A^T (weights y)` in float64, for the design A of one mode's factor.

        A is (N, d, R), flattened. If it is complex, it is viewed as real: each entry is followed by its imaginary part.
        """
        design, (p, q) = self.design, self.design.modes[mode]
        self._leave_out(p)
        own = self._ones[p] if p in self._ones else self._table(p, q)
        features, (slot, t, order) = design.features[mode], design.own_rows[p]

        def of_shard(blocks: list[slice]) -> Array:
            sums = None
            for rows in blocks:
                part = Rows(slot[rows], t[rows], order), own, features, self._others[rows], y[rows], weights[rows]
                sums = self._kernel.gram(*part) if sums is None else sums + self._kernel.gram(*part)
                if self._workers.is_interrupted:
                    break
            return sums

        sums = reduce(operator.iadd, self._workers.map(of_shard, self._blocks))  # in a fixed order, so results repeat
        return sums[:-1, :-1].copy(), sums[-1, :-1]

    def _touch(self, p: int) -> None:
        self._stale.add(p)
        if p != self._left_out:
            self._left_out = -1

    def _table(self, p: int, skip: int = -1) -> Array:
        """The product of column p's modes, all but `skip`. Lambda is part of the constant column."""
        values = self._kernel.mode_products(self.design.values[p], self._factors[p], skip).reshape(-1, *self.mix.shape)
        return self.design.table(p, values * self.mix if p == self._last else values)

    def _leave_out(self, p: int) -> None:
        if p != self._left_out:
            for other in self._stale - {p}:
                self._tables[self.design.slots[other]] = self._table(other)
            self._stale, self._left_out = self._stale & {p}, p
            arguments = self.design.rows, self._tables, p
            self._workers.map(lambda shard: self._kernel.column_products(*arguments, shard, self._others), self._shards)
