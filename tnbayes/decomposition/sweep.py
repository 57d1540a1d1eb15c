"""One ALS sweep over a batch of fits: several tensors, or several starts on one."""

import math

import numpy as np

from tnbayes.backend import Array
from tnbayes.decomposition.observations import Observations, Products
from tnbayes.decomposition.penalties import Penalties, update_by_column
from tnbayes.decomposition.settings import Settings
from tnbayes.kernels import form_for
from tnbayes.kernels.factor_update import Update


class Sweep:
    """Updates `factors` in place when called: see `tnbayes.kernels.factor_update.Update`.

    With cell weights, row i of a mode has its own matrix `sum w z conj(z)^T`. Its entry (r, s) is the MTTKRP of the
    weights with the columns `F[:, r] conj(F[:, s])`, so the machinery that gives the right sides gives these too.
    """

    def __init__(self, data: Observations, settings: Settings, factors: list[Array], ridges: Array) -> None:
        xp, (n, _, rank), free = data.xp, factors[0].shape, settings.free
        self._data, self._settings, self._factors = data, settings, factors
        self._kernels = form_for("factor_update", factors[0])
        self.grams = xp.stack([factor.transpose(0, 2, 1) @ factor.conj() for factor in factors])
        self.sums = xp.zeros((n, 5))
        self._penalties = Penalties(settings, ridges, factors, self.grams)
        self._terms = xp.zeros((2, n, rank), factors[0].real.dtype)
        shared = self.grams, self.sums, xp.asarray(np.resize(data.scale, n)), self._terms[0], self._terms[1]
        self._updates = [
            Update(factors[m], *shared, m, _passes(data, settings, m), m in settings.non_negative, m == free[-1])
            for m in free
        ]
        self._tied = {mode for mode in free if mode in settings.unimodal or settings.smoothness[mode]}
        self._starts, self._is_complex = n // len(data), data.dtype.kind == "c"
        width = self._starts * rank
        self._right, self._rows, self._common_weight = data.mttkrps(width, width * (rank + 1) // 2, free)
        self._columns = self._by_fit(self._right)
        if self._rows is not None:
            self._pairs = self._by_fit(self._rows)
        for mode in range(len(factors)):
            self._publish(mode)

    def __call__(self, shrink: Array | None, lasso_share: float) -> None:
        """`shrink` and `lasso_share` are those of `Penalties`."""
        penalties, workers, rows = self._penalties, self._data.workers, None
        is_penalised = penalties.are_lasting or shrink is not None or bool(self._tied)
        penalties.shrink, penalties.lasso_share = 0 if shrink is None else shrink, lasso_share
        for state in self._updates:
            mode = state.mode
            right = self._right.mttkrp(mode)
            if self._starts > 1:
                right = self._unfold_starts(right)
            if self._rows is not None:
                rows = self._row_matrices(self._rows, mode)
            others = penalties.prepare(state) if is_penalised else None
            if mode in self._tied:
                update_by_column(state, right, rows, others, self._settings)
            else:
                self._kernels.update(state, right, rows, workers)
            self._publish(mode)
        if is_penalised:
            self._terms.fill(0)
        if penalties.are_lasting:
            self.sums[:, 3] = penalties.total()

    def jump(self, kept: list[Array], momentum: Array) -> None:
        """Extrapolate the factors: see `tnbayes.kernels.factor_update.extrapolate`."""
        for state in self._updates:
            self._kernels.extrapolate(state, kept[state.mode], momentum)
            self._publish(state.mode)
        self.forget()

    def forget(self) -> None:
        """Drop the partial results of passes. The next sweep then depends only on the factors and `grams`."""
        self._right.forget()
        if self._rows is not None:
            self._rows.forget()

    def _publish(self, mode: int) -> None:
        """Hand a factor to the MTTKRPs."""
        factor = self._factors[mode]
        self._columns[mode][...] = factor.conj() if self._is_complex else factor
        if self._rows is not None:
            self._kernels.pair_products(factor, self._pairs[mode])

    def _row_matrices(self, products: Products, mode: int) -> Array:
        xp, rows = self._data.xp, products.mttkrp(mode)
        rows = self._unfold_starts(rows) if self._starts > 1 else rows
        if self._common_weight:
            shared: Array = math.prod(gram for other, gram in enumerate(self.grams) if other != mode)
            # The raised diagonal keeps a matrix positive where the holes cancel all but rounding errors.
            shared = shared * (1 + 8 * np.finfo(shared.dtype).eps * xp.eye(shared.shape[1], dtype=shared.dtype))
            lower = xp.concatenate([shared[:, r, : r + 1] for r in range(shared.shape[1])], axis=1)
            rows += self._common_weight * lower[:, None]
        return rows

    def _by_fit(self, products: Products) -> list[Array]:
        return [self._split(columns) if self._starts > 1 else columns for columns in products.columns]

    def _unfold_starts(self, wide: Array) -> Array:
        return self._data.xp.ascontiguousarray(self._split(wide))

    def _split(self, wide: Array) -> Array:
        """Starts lie side by side in the columns, so that one pass over the tensor serves them all."""
        return wide.reshape(wide.shape[1], self._starts, -1).transpose(1, 0, 2)


def _passes(data: Observations, settings: Settings, mode: int) -> int:
    """Of coordinate descent: as many as cost about a quarter of the MTTKRP."""
    if mode not in settings.non_negative and not settings.l1_reg[mode]:
        return 0
    return min(max(data.n_stored // (4 * data.shape[mode] * settings.rank), 3), 10)
