"""What a fitted estimator holds, and predicting from it in blocks of rows."""

from collections.abc import Callable, Iterable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from tnbayes import checks
from tnbayes.backend import Array, Stream, move, namespace, row_blocks, run_once
from tnbayes.backend.threads import Workers
from tnbayes.models.columns import Column
from tnbayes.models.gaps import average, over_gaps
from tnbayes.models.table import Encoded, as_table, encode, find_columns


class Fitted(BaseEstimator):
    """Output k is `_offsets[k] + _scales[k] * f`, with the f of `_fits[k]`."""

    _labels: list  # of the columns; empty if the table had none
    _columns: list[Column]
    _fits: list
    _offsets: np.ndarray
    _scales: np.ndarray
    _has_outputs: bool  # whether results have a last axis of outputs
    _stream: Stream
    n_features_in_: int
    n_jobs: int | None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fits")

    def _each(self, values: Iterable[Any], container: Callable[[list], Any] = list) -> Any:
        """A fitted attribute, from its value for each output."""
        values = list(values)
        return container(values) if self._has_outputs else values[0]

    def _shaped(self, result: Array) -> Array:
        """A result whose last axis is the outputs, as the user gets it."""
        return result if self._has_outputs else result[..., 0]

    def _in_units(self, f: Array) -> Array:
        """The fits' values, (..., outputs), changed in place to the outputs' units."""
        f *= move(self._scales, namespace(f))
        f += move(self._offsets, namespace(f))
        return f

    def _row_cost(self) -> int:
        return sum(fit.row_cost for fit in self._fits)

    def _row_size(self) -> int:
        return max(fit.row_size for fit in self._fits)

    def _table(self, X: Any) -> Array:
        """The encoded rows. Columns are matched by name if both tables have names, and else by position."""
        check_is_fitted(self)
        if isinstance(X, Encoded):
            return X.x
        table = as_table(X, self._labels)
        self._check_columns(table.labels, table.data.shape[1])
        return encode(self._columns, table)

    def _check_columns(self, labels: list, n_columns: int) -> None:
        if labels and self._labels:
            find_columns(labels, self._labels)
        elif n_columns != self.n_features_in_:
            raise ValueError(
                f"X has {n_columns} features, but {type(self).__name__} is expecting {self.n_features_in_} features "
                "as input."
            )
        elif any(isinstance(label, str) for label in labels or self._labels):
            has, had = ("has", "without") if labels else ("does not have valid", "with")
            checks.warn(f"X {has} feature names, but {type(self).__name__} was fitted {had} feature names")

    def _averaged(self, function: Callable[[Array], Array], X: Any) -> Array:
        """A function of complete rows, at all rows of a user's table."""
        x, whole = self._table(X), lambda x: (function(x),)
        return self._by_block(lambda x: over_gaps(self._columns, whole, average, x, self._row_size()), x)[0]

    def _by_block(self, function: Callable[[Array], tuple[Array, ...]], x: Array) -> tuple[Array, ...]:
        """The results of a function of some rows, for all rows and on their device, in bounded working memory."""
        return run_once(partial(self._by_block_on, function, x), len(x) * self._row_cost(), x)

    def _by_block_on(self, function: Callable[[Array], tuple[Array, ...]], x: Array, xp: ModuleType) -> tuple:
        home, (first, *others) = namespace(x), row_blocks(len(x), self._row_size(), xp)
        function = np.errstate(all="ignore")(function)  # reported below, by row
        parts = function(move(x[first], xp))
        results = tuple(home.empty((len(x), *part.shape[1:])) for part in parts)

        def fill(rows: slice) -> None:
            for result, part in zip(results, parts if rows is first else function(move(x[rows], xp)), strict=True):
                if not xp.isfinite(part).all():
                    row = rows.start + np.argwhere(~np.isfinite(move(part, np)))[0, 0]
                    raise FloatingPointError(
                        f"The prediction for row {row} overflows, or a feature map is undefined there."
                    )
                result[rows] = move(part, home)

        fill(first)
        if others:
            with Workers(self.n_jobs if xp is np else 1) as workers:
                workers.map(fill, others)
        return results
