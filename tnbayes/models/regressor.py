"""What the regressors share: the targets' units, and presenting a point estimate."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score

from tnbayes.backend import Array, namespace
from tnbayes.backend.shards import each, gathered, marginal
from tnbayes.features.base import centre_and_scale
from tnbayes.models.base import Model
from tnbayes.models.lazy import scored
from tnbayes.models.rows import Rows, Source
from tnbayes.models.table import check_numbers
from tnbayes.tensor import CPTensor


class Regressor(MultiOutputMixin, RegressorMixin, Model):
    _target_names: list
    _is_constant: np.ndarray  # of each target

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2. Of Dask collections, the targets and predictions are fetched."""
        return r2_score(**scored(self, X, y, sample_weight))

    def _noise(self) -> float | str:
        """As in `Problem`, but in the target's units."""
        return "constant"

    def _read_target(self, source: Source, is_warm: bool) -> None:
        source.y = source.checked(check_numbers, "y", source.y, source.n_rows)

    def _targets(self, rows: Rows, y: Any, is_warm: bool) -> list[Callable[[], tuple[Any, float | str]]]:
        noise, shape = self._noise(), gathered(operator.getitem, rows.y, slice(0)).shape[1:]
        is_named = getattr(y, "name", None) and not hasattr(y, "chunks")  # a Dask array's name is that of its tasks
        names = list(getattr(y, "columns", [y.name] if is_named else []))
        if is_warm:
            is_renamed = len(names) > 1 and self._target_names not in ([], names)
            if is_renamed or shape != (self._offsets.shape if self._has_outputs else ()):
                raise ValueError("y must have the targets of the last fit, in their order. Or set warm_start=False.")
            if self._is_constant.any():
                raise ValueError("The last fit's target was constant, so that cannot go on. Set warm_start=False.")
        else:
            self._target_names, self._has_outputs = names, bool(shape)
            units = [centre_and_scale(marginal(each(_column, rows.y, k))) for k in range(math.prod(shape))]
            self._offsets, spreads = np.array(units).T.copy()
            # Of a constant target, what is left of f must not show in the predictions.
            least = np.spacing(np.abs(self._offsets) + (self._offsets == 0)) if isinstance(noise, str) else noise
            self._scales, self._is_constant = np.where(spreads == math.inf, least, spreads), spreads == math.inf

        def target(k: int) -> tuple[Any, float | str]:
            return self._standardised(rows, k), noise if isinstance(noise, str) else float(noise / self._scales[k])

        return [partial(target, k) for k in range(len(self._offsets))]

    def _standardised(self, rows: Rows, k: int) -> Any:
        return each(_column, rows.y, k, self._offsets[k], math.inf if self._is_constant[k] else self._scales[k])

    def _present_estimate(self, rows: Rows) -> None:
        """For fits that are point estimates."""
        outputs = list(zip(self._fits, self._offsets.tolist(), self._scales.tolist(), strict=True))
        self.coef_ = self._each(
            CPTensor((scale * fit.weights, [factor[:dim] for factor, dim in zip(fit.factors, fit.dims, strict=True)]))
            for fit, _, scale in outputs
        )
        self.intercept_ = self._each((offset + scale * fit.intercept for fit, offset, scale in outputs), np.array)
        self.alpha_ = self._each((fit.alpha for fit in self._fits), np.array)

    def _estimate(self, X: Any) -> Array:
        def values(x: Array) -> Array:
            return self._in_units(namespace(x).stack([fit.values(x) for fit in self._fits], axis=1))

        return self._shaped(self._averaged(values, X))


def _column(y: np.ndarray, k: int, offset: float = 0.0, scale: float = 1.0) -> np.ndarray:
    return (y.reshape(len(y), -1)[:, k] - offset) / scale
