"""The feature-learning model: candidate feature maps that share one CP weight tensor."""

import copy
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tnbayes import checks
from tnbayes.archive import FilePath
from tnbayes.backend import Seed
from tnbayes.features import Cosine, FeatureMap
from tnbayes.features.candidates import Candidates, aligned
from tnbayes.inference.base import Fit
from tnbayes.inference.lambdas import PENALTIES, Penalty
from tnbayes.inference.shared_als import shared_als
from tnbayes.inference.shared_gibbs import SharedGibbs
from tnbayes.models.base import Job
from tnbayes.models.bayesian import Bayesian, BayesianRegressor
from tnbayes.models.classifier import Classifier, ClassWeight
from tnbayes.models.lazy import takes_dask
from tnbayes.models.maps import Choice, choose
from tnbayes.models.rows import Rows

type Features = Sequence[FeatureMap | Mapping[Any, FeatureMap]] | str

_ALS_RANK, _BETA = 16, 0.1


class _SharesATensor(Bayesian):
    _has_ridge = True
    features: Features
    max_iter: int | None
    tol: float | None

    def _sampler(self) -> SharedGibbs:
        given: dict[str, Any] = {"max_iter": self.max_iter, "tol": self.tol}
        return SharedGibbs(**{name: value for name, value in given.items() if value is not None})

    def _present(self, rows: Rows) -> None:
        self._present_posterior(rows)
        self.lambdas_ = self._each((fit.posterior.lambdas.mean(axis=1) for fit in self._fits), np.array)

    def _choose(self, default: list[FeatureMap]) -> list[list[Choice]]:
        candidates = default if isinstance(self.features, str) and self.features == "auto" else self.features
        if not isinstance(candidates, Sequence) or not all(isinstance(c, FeatureMap | Mapping) for c in candidates):
            raise TypeError(
                "features must be 'auto' or a list of candidates, such as [Fourier(8, period=7), Polynomial(8)]; "
                f"got {self.features!r}."
            )
        if not candidates:
            raise ValueError("features holds no candidates. Give at least one feature map, or 'auto'.")
        chosen = [choose(self, candidate, default[0]) for candidate in candidates]
        # A column that only other candidates name gets a filler of their dim.
        dims = [
            [getattr(c.feature_map, "dim", None) for c in column if c.feature_map is not default[0]]
            for column in zip(*chosen, strict=True)
        ]
        for candidate, choices in zip(candidates, chosen, strict=True):
            for p, choice in enumerate(choices if isinstance(candidate, Mapping) else ()):
                if not choice.is_named and (dim := next(filter(None, dims[p]), None)):
                    choices[p] = Choice(copy.copy(default[0]).set_params(dim=dim), False)
        return chosen

    def _solver_maps(self, fitted: list[list[FeatureMap]]) -> list[FeatureMap]:
        self.features_ = [[aligned(feature_map) for feature_map in maps] for maps in fitted]
        return [Candidates(maps) for maps in zip(*self.features_, strict=True)]


class FeatureLearningRegressor(_SharesATensor, BayesianRegressor):
    """Regression with `f(x) = b + Re sum_k lambda_k <Phi_k(x), W>`, for candidate maps Phi_k and W of CP rank R.

    ALS minimises `|y - f|^2 / 2 + alpha |W|^2 / 2 + penalty(lambda)` for the standardised target. Gibbs sampling draws
    lambda and W from their posterior, and has the prediction methods of `BTNRegressor`.

    Args:
        features: the candidates, each a feature map for all columns or a dict of them by column. In a column, all have
            the same dim, and all or none are `QuantizedFourier`. "auto" is three `Cosine(12)` of different decay, and a
            column that a dict leaves out gets the first of those.
        rank: R. "auto" is 16 for ALS. Under Gibbs sampling, the prior shrinks away the components that are not needed.
        alpha: for ALS, the penalty on W. "auto" chooses it on a held-out fifth of the rows.
        beta: for ALS, the size of the ridge or L1 penalty on lambda. None is 0.1.
        solver: "als" or "gibbs".
        max_iter: the most sweeps. None is 1,000.
        penalty: for ALS, "ridge" is `beta |lambda|^2 / 2`, "l1" is `beta |lambda|_1`, and "unit_norm" holds |lambda| at
            1. "auto" is "ridge" if beta is given, and else "unit_norm".
        non_negative: for ALS, whether lambda must not be negative.
        tol: as for `KernelCPRegressor` (None is 0.001), or as for `inference.Gibbs` (None is 0.25).
        warm_start, dtype, random_state, verbose, n_jobs: as for `BTNRegressor`.

    Attributes:
        lambdas_: the candidates' weights. After Gibbs sampling, the mean of their draws, each scaled to unit norm.
        features_: the fitted maps, by candidate and then by column. One whose first function is not the constant 1 is
            rotated so that it is.
        rank_, history_: as for `BTNRegressor`.
        coef_, intercept_, alpha_: after ALS, as for `KernelCPRegressor`. b is the target's mean.
        posterior_, noise_, wild_rows_: after Gibbs sampling, as for `BTNRegressor`. The draws include `lambdas`.
    """

    def __init__(
        self,
        features: Features = "auto",
        rank: int | str = "auto",
        alpha: float | str = "auto",
        beta: float | None = None,
        solver: str = "als",
        max_iter: int | None = None,
        *,
        penalty: str = "auto",
        non_negative: bool = False,
        tol: float | None = None,
        warm_start: bool = False,
        dtype: Any = "float64",
        random_state: Seed = None,
        verbose: bool | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.features = features
        self.rank = rank
        self.alpha = alpha
        self.beta = beta
        self.solver = solver
        self.max_iter = max_iter
        self.penalty = penalty
        self.non_negative = non_negative
        self.tol = tol
        self.warm_start = warm_start
        self.dtype = dtype
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, checkpoint: FilePath | None = None, **params: Any
    ) -> Self:
        """As for `BTNRegressor`, but in memory only."""
        data, rank = (X, y, sample_weight, checkpoint, params), self._rank()
        if checks.choice("solver", self.solver, ("als", "gibbs")) == "gibbs":
            if self.non_negative:
                raise ValueError("non_negative needs solver='als'. Under Gibbs sampling, lambda has a Gaussian prior.")
            self._run(Job(self._sampler().run, _gibbs_candidates, rank), *data)
        else:
            solve = partial(
                shared_als,
                alpha=None if self.alpha == "auto" else checks.positive("alpha", self.alpha, or_zero=True),
                max_iter=None if self.max_iter is None else checks.integer("max_iter", self.max_iter),
                tol=1e-3 if self.tol is None else checks.positive("tol", self.tol, or_zero=True),
                penalty=self._penalty(),
            )
            self._run(Job(solve, _als_candidates, rank or _ALS_RANK), *data)
        self._warn_if_unconverged()
        return self

    @takes_dask()
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The prediction and, on request after Gibbs sampling, its standard deviation, which includes the noise."""
        check_is_fitted(self)
        return super().predict(X, return_std) if return_std or isinstance(self._fits[0], Fit) else self._estimate(X)

    def _present(self, rows: Rows) -> None:
        if isinstance(self._fits[0], Fit):
            super()._present(rows)
        else:
            self._present_estimate(rows)
            self.lambdas_ = self._each((fit.lambdas for fit in self._fits), np.array)
            self.rank_ = len(self._fits[0].weights)

    def _noise(self) -> str:
        return "auto" if self.solver == "gibbs" else "constant"

    def _require_posterior(self) -> None:
        check_is_fitted(self)
        if not isinstance(self._fits[0], Fit):
            raise ValueError("ALS gives a point estimate, which has no uncertainty. Fit with solver='gibbs'.")

    def _penalty(self) -> Penalty:
        kind = checks.choice("penalty", self.penalty, ("auto", *PENALTIES))
        beta = _BETA if self.beta is None else checks.positive("beta", self.beta, or_zero=True)
        if kind == "auto":
            kind = "unit_norm" if self.beta is None else "ridge"
        return Penalty(kind, beta, checks.flag("non_negative", self.non_negative))


class FeatureLearningClassifier(_SharesATensor, Classifier):
    """Probit classification with the f of `FeatureLearningRegressor`, by Gibbs sampling.

    With more than two classes, each is fitted against the rest, and their probabilities are combined.

    Args:
        features, rank, max_iter, warm_start, dtype, random_state, verbose, n_jobs: as for `FeatureLearningRegressor`.
        class_weight: as for `BTNClassifier`.
        tol: the largest Monte Carlo error of a probability p, as a share of `sqrt(p (1 - p))`. None is 0.25.

    Attributes:
        classes_: the labels, sorted.
        lambdas_: the candidates' weights, (K,), or (classes, K) for more than two classes.
        posterior_: a list of the draws of each f.
        rank_: the largest rank of those.
        features_, history_: as for `FeatureLearningRegressor`.
    """

    def __init__(
        self,
        features: Features = "auto",
        rank: int | str = "auto",
        *,
        class_weight: ClassWeight = None,
        max_iter: int | None = None,
        tol: float | None = None,
        warm_start: bool = False,
        dtype: Any = "float64",
        random_state: Seed = None,
        verbose: bool | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.features = features
        self.rank = rank
        self.class_weight = class_weight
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
        """As for `BTNClassifier`, but in memory only."""
        self._run(Job(self._sampler().run, _gibbs_candidates, self._rank()), X, y, sample_weight, checkpoint, params)
        self._warn_if_unconverged()
        return self


def _gibbs_candidates(n_columns: int) -> list[FeatureMap]:
    return [Cosine(12, decay=decay, amplitude=2) for decay in (0.5, 0, 1.5)]


def _als_candidates(n_columns: int) -> list[FeatureMap]:
    return [Cosine(12, decay=decay, amplitude=math.sqrt(1.5 / n_columns)) for decay in (1.75, 1.0, 2.5)]
