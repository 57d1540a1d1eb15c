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
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2. Of Dask collections, the targets and predictions are fetched."""
        return r2_score(**scored(y, self.predict(X), sample_weight))

    def _noise(self) -> float | str:
        """As in `Problem`, but in the target's units."""
        return "constant"

    def _read_target(self, source: Source, is_warm: bool) -> None:
        source.y = source.checked(check_numbers, "y", source.y, source.n_rows)

    def _targets(self, rows: Rows, y: Any, is_warm: bool) -> list[Callable[[], tuple[Any, float | str]]]:
        noise, shape = self._noise(), gathered(operator.getitem, rows.y, slice(0)).shape[1:]
        if is_warm and shape != (self._offsets.shape if self._has_outputs else ()):
            raise ValueError("y must have the targets of the last fit, for that to go on. Or set warm_start=False.")
        if not is_warm:
            is_named = getattr(y, "name", None) and not hasattr(y, "chunks")
            self._target_names, self._has_outputs = (
                list(getattr(y, "columns", [y.name] if is_named else [])),
                bool(shape),
            )
            units = [centre_and_scale(marginal(each(_column, rows.y, k))) for k in range(math.prod(shape))]
            self._offsets, spreads = np.array(units).T.copy()
            # Of a constant target, what is left of f must not show in the predictions.
            least = np.spacing(np.abs(self._offsets) + (self._offsets == 0)) if isinstance(noise, str) else noise
            self._scales, self._is_constant = np.where(spreads == math.inf, least, spreads), spreads == math.inf
        elif self._is_constant.any():
            raise ValueError(
                "The last fit's target was constant, so there is nothing to go on from. Set warm_start=False."
            )

        def target(k: int) -> tuple[Any, float | str]:
            return self._standardised(rows, k), noise if isinstance(noise, str) else float(noise / self._scales[k])

        return [partial(target, k) for k in range(len(self._offsets))]

    def _standardised(self, rows: Rows, k: int) -> Any:
        return each(_column, rows.y, k, self._offsets[k], math.inf if self._is_constant[k] else self._scales[k])

    def _present_estimate(self) -> None:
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
