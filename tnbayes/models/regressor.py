"""What the regressors share: the targets' units, and presenting a point estimate."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import r2_score

from tnbayes import checks
from tnbayes.backend import Array, namespace
from tnbayes.backend.shards import each, gathered, marginal
from tnbayes.features.base import centre_and_scale
from tnbayes.inference.base import NoiseChoice
from tnbayes.inference.wild import Target
from tnbayes.likelihoods import Mixture
from tnbayes.models.base import Model
from tnbayes.models.lazy import scored
from tnbayes.models.rows import Rows, Source
from tnbayes.models.table import check_numbers
from tnbayes.tensor import CPTensor

_FARTHEST = 1e6  # robust standard deviations. Under heavy tails, a target this far out has no more say than one beyond


class Regressor(MultiOutputMixin, RegressorMixin, Model):
    _target_names: list
    _is_constant: np.ndarray  # of each target

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2. Of Dask collections, the targets and predictions are fetched."""
        given = scored(self, X, y, sample_weight)
        given["y_true"] = check_numbers("y", given["y_true"], len(given["y_pred"]))
        if len(given["y_true"]) == 1:  # r2_score's own warning would point at itself
            checks.warn("R^2 score is not well-defined with less than two samples.", UndefinedMetricWarning)
            return math.nan
        return r2_score(**given)

    def _noise(self) -> NoiseChoice:
        """As in `Problem`, but in the target's units."""
        return "constant"

    def _read_target(self, source: Source, is_warm: bool) -> None:
        source.y = source.checked(check_numbers, "y", source.y, source.n_rows)

    def _targets(self, rows: Rows, y: Any, is_warm: bool) -> list[Callable[[], tuple[Any, NoiseChoice]]]:
        noise, shape = self._noise(), gathered(operator.getitem, rows.y, slice(0)).shape[1:]
        is_robust, known = isinstance(noise, Mixture), noise.scale if isinstance(noise, Mixture) else noise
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
            units = [_units(marginal(each(_column, rows.y, k)), is_robust) for k in range(math.prod(shape))]
            self._offsets, spreads = np.array(units).T.copy()
            # Of a constant target, what is left of f must not show in the predictions.
            least = np.spacing(np.abs(self._offsets) + (self._offsets == 0)) if isinstance(known, str | None) else known
            self._scales, self._is_constant = np.where(spreads == math.inf, least, spreads), spreads == math.inf

        def target(k: int) -> tuple[Any, NoiseChoice]:
            y, scale = self._standardised(rows, k), float(self._scales[k])
            if isinstance(noise, Mixture):
                standardised = noise._replace(scale=noise.scale and noise.scale / scale)
                return each(np.clip, y, -_FARTHEST, _FARTHEST), standardised
            return y, noise if isinstance(noise, str) else noise / scale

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


def _units(y: np.ndarray, is_robust: bool) -> tuple[float, float]:
    centre, scale = centre_and_scale(y)
    robust = Target.of((y - centre) / scale) if is_robust else Target()
    return centre + scale * robust.centre if robust.centre else centre, scale * robust.scale


def _column(y: np.ndarray, k: int, offset: float = 0.0, scale: float = 1.0) -> np.ndarray:
    return (y.reshape(len(y), -1)[:, k] - offset) / scale
