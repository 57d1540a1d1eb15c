"""A sparse tensor, whose absent cells are zeros or unobserved."""

import math
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from tnbayes.backend import Array, Stream, namespace, row_blocks, to_numpy
from tnbayes.backend.threads import Workers
from tnbayes.decomposition.observations import SKETCH, Products, random_indices
from tnbayes.decomposition.stored import Sample, Stored, divide
from tnbayes.kernels import form_for
from tnbayes.tensor.sparse import Entries, SparseProducts, sum_repeats


class Sparse(Stored):
    """Distinct cells at `indices`, (N, n). `x` and `w` are (n,)."""

    def __init__(
        self, shape: tuple[int, ...], indices: Array, x: Array, w: Array | None, zeros: bool, workers: Workers
    ) -> None:
        xp, n_absent = namespace(x), float(math.prod(shape) - len(x))
        w = xp.ones(len(x), bool) if w is None and not zeros else w
        super().__init__(shape, x[None], None if w is None else w[None], n_absent * zeros, workers)
        self.absent_weight = float(zeros / self.mean_weight[0])  # of the cells that are not stored
        values = [self.values] if self.weights is None else [self.values, self.weights - self.absent_weight]
        self._entries = Entries(shape, indices, values[0] if len(values) == 1 else xp.concatenate(values))

    def products(self, width: int, free: tuple[int, ...]) -> Products:
        return SparseProducts(self._entries, 0, width, self.workers)

    def weight_products(self, width: int, free: tuple[int, ...]) -> tuple[Products, float]:
        return SparseProducts(self._entries, 1, width, self.workers), self.absent_weight

    def residual(self, factors: list[Array]) -> Array:
        xp, base, kernel, results = self.xp, self.absent_weight, form_for("sparse", self.values).squared_residual, []
        for table in xp.concatenate(factors, axis=1).astype(np.promote_types(self.dtype, np.float64)):
            sums = kernel(self._entries.rows, self._entries.values, base, float(self.scale[0]), table, self.workers)
            grams = [table[a:b].T @ table[a:b].conj() for a, b in pairwise(self._entries.offsets)]
            results.append(sums[0] + base * xp.maximum(xp.stack(grams).prod(axis=0).sum().real - sums[1], 0))
        return xp.stack(results)

    def unobserved(self) -> list[np.ndarray]:
        if self.weights is None:
            return [np.zeros((1, size), bool) for size in self.shape]
        counted = (self.weights[0] == 0 if self.absent_weight else self.weights[0] > 0).astype(np.float64)
        counts = (self.xp.bincount(i, counted, size) for i, size in zip(self._entries.indices, self.shape, strict=True))
        n_cells = float(math.prod(self.shape)) * bool(self.absent_weight)
        return [(to_numpy(count) == n_cells / len(count))[None] for count in counts]

    def fibres(self, mode: int, rank: int, tensors: slice) -> Array:
        products = self.products(2 * rank + 8, (mode,))  # random mixtures of the fibres
        for other, columns in enumerate(products.columns):
            if other != mode:
                columns[...] = 2 * SKETCH.at(chain=mode, step=other).uniform(columns.shape, self.xp) - 1
        return products.mttkrp(mode).transpose(0, 2, 1) * self.xp.asarray(self.scale)

    def fingerprint(self) -> list[Any]:
        return [self._entries.indices, self._entries.values, self.absent_weight]

    def sample(self, n_steps: int, n_cells: int, stream: Stream) -> Sample:
        xp, n, size = self.xp, self.values.shape[1], float(math.prod(self.shape))
        if n_cells >= n:
            chosen = xp.tile(xp.arange(n), (n_steps, 1))
        else:
            chosen = random_indices((n,), (n_steps, n_cells), stream, xp)[0]
        share, b = n / size / chosen.shape[1], self.values[:, chosen]
        w = xp.ones_like(b) if self.weights is None else self.weights[:, chosen]
        parts = self._entries.indices_of(chosen), (w - self.absent_weight) * share, b * share, divide(b, w)
        if not self.absent_weight:
            return Sample(*parts)
        # Uniformly random cells stand for a tensor of zeros, and the stored entries for the difference from that.
        zeros = xp.zeros((1, n_steps, n_cells), self.dtype)
        anywhere = random_indices(self.shape, (n_steps, n_cells), stream.at(purpose=stream.purpose + 1), xp)
        pairs = zip(parts, (anywhere, zeros + self.absent_weight / n_cells, zeros, zeros), strict=True)
        return Sample(*(xp.concatenate(pair, axis=2) for pair in pairs))

    def split(self, share: float, stream: Stream) -> tuple[Stored, Stored]:
        xp, indices, x = self.xp, self._entries.indices, self.cells()[0]
        w = xp.ones(len(x)) if self.weights is None else self.weights[0] * self.mean_weight[0]
        held = stream.uniform(x.shape, xp) < share
        test, n_absent = w * held, float(math.prod(self.shape) - len(x))
        if self.absent_weight and n_absent:
            # A like number of zeros is held out too. Their weights make them stand for the same share of all zeros.
            more = random_indices(self.shape, (math.ceil(share * len(x)),), stream.at(step=1), xp)
            values = xp.stack([x, w, test, xp.ones_like(w)])
            values = xp.concatenate([values, xp.zeros((4, more.shape[1]), values.dtype)], axis=1)
            indices, (x, w, test, stored) = sum_repeats(self.shape, xp.concatenate([indices, more], axis=1), values)
            x, w, is_new = x.astype(self.dtype), w.real, stored == 0
            test = test.real + is_new * (share * n_absent / max(1, int(is_new.sum())))
        held = test > 0
        return (
            Sparse(self.shape, indices, x, w * ~held, bool(self.absent_weight), self.workers),
            Sparse(self.shape, indices[:, held], x[held], test[held], False, self.workers),
        )

    def compress(self, bases: list[Array], core: Array, with_data: bool) -> Array:
        cut, indices = len(bases) // 2, self._entries.indices
        matrix = core.reshape(math.prod(core.shape[:cut]), -1)
        out = matrix * self.absent_weight
        for block in row_blocks(indices.shape[1], sum(matrix.shape), self.xp):
            rows = [basis[index[block]] for basis, index in zip(bases, indices, strict=True)]
            left, right = (
                reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), side)
                for side in (rows[:cut], rows[cut:])
            )
            cells = self.values[0, block] * (-self.scale[0] * with_data)
            if self.weights is not None:
                cells += (self.weights[0, block] - self.absent_weight) * ((left @ matrix) * right).sum(axis=1)
            out += (left.conj().T * cells) @ right.conj()
        return out.reshape(core.shape)
