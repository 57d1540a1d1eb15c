"""Kernel ridge regression with a CP weight tensor."""

import math
from collections.abc import Mapping
from typing import Any, Self

from tnbayes import checks
from tnbayes.archive import FilePath
from tnbayes.backend import Array, Seed
from tnbayes.features import FeatureMap, GaussianBasis, QuantizedFourier
from tnbayes.features.candidates import Candidates
from tnbayes.inference.als import als
from tnbayes.inference.base import Problem
from tnbayes.inference.sgd import sgd
from tnbayes.inference.shared_als import shared_als
from tnbayes.models.base import Job
from tnbayes.models.lazy import takes_dask
from tnbayes.models.regressor import Regressor
from tnbayes.models.rows import Rows

_SOLVERS = {"als": als, "sgd": sgd}


class KernelCPRegressor(Regressor):
    """The `f(x) = b + <Phi(x), W>`, W of CP rank R, that minimises `|y - f|^2 / 2 + alpha |W|^2 / 2`.

    Args:
        rank: R.
        features: as for `BTNRegressor`. "auto" is `GaussianBasis(12)`, with a length scale of sqrt(P) / 2. With
            `QuantizedFourier`, which needs ALS, W and the residual are complex, and b is the target's mean.
        alpha: the penalty on the whole tensor's squared norm. That norm is a product over the columns, so a useful
            value depends on the features by many powers of ten. "auto" chooses it by ALS, on a held-out fifth.
        solver: "als", alternating least squares, or "sgd", mini-batch Adam.
        max_iter: the most passes over the data. None is 1,000 for ALS, and as for `MeanField` for SGD.
        tol: ALS stops when a sweep lowers the objective by less than this share; SGD, when a fifth of its steps lower
            it by less than ten times this share.
        warm_start, dtype, random_state, verbose, n_jobs: as for `BTNRegressor`.

    Attributes:
        coef_: W, a `CPTensor` with one mode per column, or log2(dim) for a quantized one, in the target's units.
        intercept_: b.
        alpha_: the penalty that was used.
        features_: the fitted feature map of each column.
        history_: the `History` of the fit. `history_["objective"]` is that of the standardised target.
    """

    _has_ridge = True

    def __init__(
        self,
        rank: int = 15,
        features: FeatureMap | Mapping[Any, FeatureMap] | str = "auto",
        alpha: float | str = "auto",
        solver: str = "als",
        max_iter: int | None = None,
        tol: float = 1e-3,
        *,
        warm_start: bool = False,
        dtype: Any = "float64",
        random_state: Seed = None,
        verbose: bool | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.rank = rank
        self.features = features
        self.alpha = alpha
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.dtype = dtype
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, checkpoint: FilePath | None = None, **params: Any
    ) -> Self:
        """As for `BTNRegressor`. ALS takes Dask collections."""
        solver = _SOLVERS[checks.choice("solver", self.solver, _SOLVERS)]
        alpha = None if self.alpha == "auto" else checks.positive("alpha", self.alpha, or_zero=True)
        max_iter = None if self.max_iter is None else checks.integer("max_iter", self.max_iter)
        tol = checks.positive("tol", self.tol, or_zero=True)

        def solve(problem: Problem) -> Any:
            return (shared_als if isinstance(problem.maps[0], Candidates) else solver)(problem, alpha, max_iter, tol)

        given = self.features.values() if isinstance(self.features, Mapping) else [self.features]
        is_plain = solver is als and not any(isinstance(feature_map, QuantizedFourier) for feature_map in given)
        job = Job(solve, _default_features, checks.integer("rank", self.rank), is_plain)
        self._run(job, X, y, sample_weight, checkpoint, params)
        self._warn_if_unconverged()
        return self

    @takes_dask()
    def predict(self, X: Any) -> Array:
        return self._estimate(X)

    def _present(self, rows: Rows) -> None:
        self._present_estimate(rows)

    def _solver_maps(self, fitted: list[list[FeatureMap]]) -> list[FeatureMap]:
        """With a quantized column, this is the feature-learning model of one candidate."""
        self.features_ = fitted[0]
        if not any(isinstance(feature_map, QuantizedFourier) for feature_map in self.features_):
            return self.features_
        if self.solver != "als":
            raise ValueError("QuantizedFourier needs solver='als'. With 'sgd', use Fourier.")
        return [Candidates([feature_map]) for feature_map in self.features_]


def _default_features(n_columns: int) -> FeatureMap:
    return GaussianBasis(12, length_scale=math.sqrt(n_columns) / 2)
