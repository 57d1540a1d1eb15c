"""The methods that explain a fitted model."""

import math
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_regressor
from sklearn.utils.validation import check_is_fitted

from tnbayes import checks
from tnbayes.backend import Array, move, namespace, require_memory, row_blocks, to_numpy
from tnbayes.backend.threads import Workers
from tnbayes.explanations.anova import interaction, main_effect, sobol
from tnbayes.explanations.fits import as_function
from tnbayes.explanations.function import Function, Marginal
from tnbayes.explanations.shapley import adding_up, shapley
from tnbayes.models.columns import Column
from tnbayes.models.fitted import Fitted
from tnbayes.models.table import Encoded, column_index

_PAIR_POINTS = 64  # along each numeric axis of an interaction
_WIDE_ROW = 2**12  # values. Blocks shrink no further, since each costs some calls for every column


class Effect(NamedTuple):
    """The effect of one column or of a pair. `values`, `lower` and `upper` have an axis for each."""

    columns: list
    points: list[np.ndarray]  # for each column, in its own labels or units
    values: np.ndarray
    lower: np.ndarray | None
    upper: np.ndarray | None


class Shares(NamedTuple):
    """A share of the function's variance for each column."""

    values: np.ndarray
    lower: np.ndarray | None
    upper: np.ndarray | None


class SobolIndices(NamedTuple):
    """What each column explains alone, and together with its interactions."""

    columns: list
    main: Shares
    total: Shares


class ShapleyValues(NamedTuple):
    """`values`, `lower` and `upper` are (rows, columns). A row's values and `base` add up to its prediction."""

    columns: list
    base: Any
    values: Array
    lower: Array | None
    upper: Array | None


class Explained(Fitted):
    """Explanations take the columns as independent, each distributed as in the training rows.

    They are in the target's units or, for a classifier, on the probit scale. `values` are posterior means, and `lower`
    and `upper` bound a central credible interval; for a point estimate they are None. With several targets, or more
    than two classes, each result has a last axis for those.
    """

    def __dir__(self) -> list[str]:
        """scikit-learn evaluates every name that is listed, here and for its HTML, so importances wait until used."""
        names = set(object.__dir__(self)) - ({"feature_importances_"} - vars(self).keys())
        return [name for name in names if hasattr(self, name)]

    def effect(self, columns: Any, *, coverage: float = 0.95) -> Effect:
        """What a column adds to the mean prediction, or what a list of two adds beyond their own effects."""
        check_is_fitted(self)
        tails, names = _tails(coverage), [column.name for column in self._columns]
        is_several = np.iterable(columns) and not isinstance(columns, str)
        is_several = is_several and not (isinstance(columns, tuple) and columns in names)
        chosen = [column_index(self, column, "columns") for column in (columns if is_several else [columns])]
        if len(chosen) not in (1, 2) or len(set(chosen)) < len(chosen):
            raise ValueError(f"columns must be one column or two different ones, got {columns!r}.")
        grids = [self._columns[p].values if len(chosen) == 1 else pair_points(self._columns[p]) for p in chosen]
        n_bytes = 72 * len(self._fits) * math.prod(map(len, grids))
        require_memory(n_bytes, np, "This interaction", "Merge the columns' rare categories.")
        term: Any = main_effect if len(chosen) == 1 else interaction
        results = [
            np.concatenate([_summary(scale * draws, tails) for draws in term(self._function(k), *chosen, *grids)], 1)
            for k, scale in enumerate(self._scales)
        ]
        points = [self._columns[p].decode(grid) for p, grid in zip(chosen, grids, strict=True)]
        return Effect([names[p] for p in chosen], points, *self._bounded(np.stack(results, axis=-1)))

    def sobol_indices(self, *, coverage: float = 0.95) -> SobolIndices:
        """The share of the function's variance that each column explains: alone, and with all its interactions."""
        check_is_fitted(self)
        tails, results = _tails(coverage), []
        with Workers(self.n_jobs) as workers:
            for k, (offset, scale) in enumerate(zip(self._offsets, self._scales, strict=True)):
                f, varies = self._function(k), scale != math.ulp(offset or 1)  # that scale marks a constant target
                blocks = row_blocks(f.n_draws, f.means[..., 0].size * len(f.weights), np)
                results.append(varies * _summary(np.concatenate(workers.map(partial(sobol, f), blocks), -1), tails))
        main, total = (Shares(*self._bounded(part)) for part in np.stack(results, axis=-1).swapaxes(0, 1))
        return SobolIndices([column.name for column in self._columns], main, total)

    @cached_property
    def feature_importances_(self) -> np.ndarray:
        """The total Sobol indices, summed over targets or classes and scaled to add up to 1. Computed on first use."""
        totals = self.sobol_indices().total.values.reshape(len(self._columns), -1).sum(axis=1)
        return totals / (totals.sum() or 1)

    def shapley_values(self, X: Any, *, coverage: float = 0.95) -> ShapleyValues:
        """What each of a row's values adds to `base`, the mean prediction.

        For a regressor they add up to `predict`, and for a classifier to the latent function's posterior mean.
        """
        table, tails = self._table(X), _tails(coverage)
        shape = (3, *table.shape, len(self._fits))
        require_memory(8 * math.prod(shape), np, f"Explaining {len(table)} rows", "Ask for fewer at once.")
        x, results, bases = to_numpy(table), np.empty(shape), np.empty(len(self._fits))
        predictions = to_numpy(self.predict(Encoded(table))).reshape(len(x), -1) if is_regressor(self) else None

        @np.errstate(all="ignore")  # reported below, by row
        def fill(k: int, f: Function, rows: slice) -> None:
            draws = shapley(f, *self._with_stand_ins(x[rows]))
            if predictions is not None:
                draws = adding_up(draws, (predictions[rows, k] - bases[k]) / self._scales[k])
            results[:, rows, :, k] = self._scales[k] * _summary(draws, tails)

        with Workers(self.n_jobs) as workers:
            for k in range(len(self._fits)):
                f = self._function(k)
                bases[k] = self._offsets[k] + self._scales[k] * f.mean().mean()
                row_size = min(x.shape[1] * max(f.weights.shape), _WIDE_ROW)
                workers.map(partial(fill, k, f), row_blocks(len(x), row_size, np))
        if not np.isfinite(results).all():
            row = np.argwhere(~np.isfinite(results))[0, 1]
            raise FloatingPointError(f"The explanation of row {row} overflows, or a feature map is undefined there.")
        bounded = self._bounded(move(results if f.n_draws > 1 else results[:1], namespace(table)))
        base = move(bases, namespace(table)) if self._has_outputs else float(bases[0])
        return ShapleyValues([column.name for column in self._columns], base, *bounded)

    def _function(self, k: int) -> Function:
        marginals = [Marginal(column.values, column.shares) for column in self._columns]
        return as_function(self._fits[k], marginals, self._stream.at(purpose=3, chain=k))

    def _with_stand_ins(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows with a stand-in for each value that the model knows nothing of, and which values it does know."""
        unknown = np.column_stack([column.is_unknown(own) for column, own in zip(self._columns, x.T, strict=True)])
        return np.where(unknown, [column.values[0] for column in self._columns], x), ~unknown

    def _bounded(self, summary: Array) -> tuple[Array, Array | None, Array | None]:
        """The values and bounds, from summaries with a last axis of outputs."""
        values, *bounds = summary if self._has_outputs else summary[..., 0]
        lower, upper = bounds or (None, None)
        return values, lower, upper


def _tails(coverage: float) -> list[float]:
    return [(1 - checks.probability("coverage", coverage)) / 2, (1 + coverage) / 2]


def _summary(draws: np.ndarray, tails: Iterable[float]) -> np.ndarray:
    """The mean over the last axis and, unless there is a single draw, the quantiles.

    On average, the i-th smallest of S draws has `i / (S + 1)` of the posterior below it. NumPy's default positions
    would make a 95% interval from 48 draws a 91% one.
    """
    mean, last = draws.mean(axis=-1), draws.shape[-1] - 1
    if not last:
        return mean[None]
    draws = np.sort(draws)  # several times as fast as `np.quantile(..., method="weibull")`
    places = [divmod(np.clip(tail * (last + 2) - 1, 0, last), 1) for tail in tails]
    return np.array([mean, *((1 - t) * draws[..., int(i)] + t * draws[..., min(int(i) + 1, last)] for i, t in places)])


def pair_points(column: Column) -> np.ndarray:
    """The encoded values along a column's axis of an interaction."""
    if column.is_categorical or len(column.values) <= _PAIR_POINTS:
        return column.values
    return column.values[np.linspace(0, len(column.values) - 1, _PAIR_POINTS).round().astype(int)]
