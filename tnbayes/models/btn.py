"""Regression and classification with a Bayesian tensor network."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tnbayes import checks
from tnbayes.archive import FilePath
from tnbayes.backend import Seed
from tnbayes.features import FeatureMap
from tnbayes.inference import Gibbs, Inference, MeanField, Structured
from tnbayes.inference.base import NoiseChoice
from tnbayes.likelihoods import Likelihood
from tnbayes.models.base import Job
from tnbayes.models.bayesian import Bayesian, BayesianRegressor
from tnbayes.models.classifier import Classifier, ClassWeight
from tnbayes.models.rows import Rows
from tnbayes.models.table import column_index

_INFERENCES = {"gibbs": Gibbs, "structured": Structured, "mean_field": MeanField}


class Coefficient(NamedTuple):
    """The posterior of one coefficient. With several outputs, each number is an array."""

    mean: Any
    std: Any
    interval: tuple[Any, Any]


class _BTN(Bayesian):
    inference: Inference | str

    def coefficient(self, index: Sequence[int] | Mapping[Any, int] | int, *, coverage: float = 0.95) -> Coefficient:
        """The mean, standard deviation and credible interval of the coefficient of a product of basis functions.

        `index` holds one function's number for each column; as a dict by column, it takes 0 for those left out. For
        `Polynomial(unit_norm=False)` the numbers are the powers of the columns, in their own units.
        """
        check_is_fitted(self)
        tail = (1 - checks.probability("coverage", coverage)) / 2
        if isinstance(index, Mapping):
            by_column = {column_index(self, column, "index"): k for column, k in index.items()}
            index = [by_column.get(p, 0) for p in range(self.n_features_in_)]
        numbers = np.atleast_1d(index).tolist()
        if len(numbers) != self.n_features_in_:
            raise ValueError(f"index must hold one integer for each of the {self.n_features_in_} columns, got {index}.")
        vectors, constant = np.zeros((len(numbers), max(m.dim_ for m in self.features_))), 1.0
        for p, (feature_map, k) in enumerate(zip(self.features_, numbers, strict=True)):
            if checks.integer("index", k, 0) >= feature_map.dim_:
                raise ValueError(f"index asks for function {k} of column {p}, which has 0 to {feature_map.dim_ - 1}.")
            vectors[p, : feature_map.dim_], share = feature_map.coefficient_readout(k)
            constant *= share
        read = [fit.read_out(vectors, constant, self._stream.at(purpose=3)) for fit in self._fits]
        values = np.array(
            [[mean, *np.quantile(draws, [tail, 1 - tail], method="weibull"), var**0.5] for mean, var, draws in read]
        ).T
        values = self._scales * values + np.outer([1, 1, 1, 0], constant * self._offsets)
        mean, lower, upper, std = (self._each(row, np.array) for row in values.tolist())
        return Coefficient(mean, std, (lower, upper))

    def _job(self) -> Job:
        inference = self._inference()
        return Job(inference.run, inference.default_features, self._rank(), isinstance(inference, Gibbs))

    def _present(self, rows: Rows) -> None:
        self._present_posterior(rows)
        self.features_ = self._fits[0].maps

    def _fixed_settings(self) -> dict[str, str]:
        return super()._fixed_settings() | {"inference": type(self._inference()).__name__}

    def _inference(self) -> Inference:
        if isinstance(self.inference, Inference):
            return self.inference
        return _INFERENCES[checks.choice("inference", self.inference, _INFERENCES)]()


class BTNRegressor(_BTN, BayesianRegressor):
    """Bayesian regression with `f(x) = b + sum_r c_r prod_p phi_p(x_p) . W_p[:, r]`.

    Args:
        rank: the number of components R. "auto" lets Gibbs sampling adapt it, and is 10 for the other inferences.
        features: one feature map for all columns, or a dict of them by column name or position. "auto", and a column
            that the dict leaves out, is `Spline()` for Gibbs sampling and `Polynomial(10)` for the other inferences.
        inference: "gibbs", "structured" or "mean_field", or an object from `tnbayes.inference`.
        noise: "constant" is Gaussian noise of a learned size, and a number is its known standard deviation. "varying"
            depends on the inputs, may be skewed and heavy-tailed, and ignores wild targets. "auto" pools chains of
            those two kinds; for the variational inferences it is "constant". An object from `tnbayes.likelihoods`,
            such as `StudentT(4)`, gives noise of that shape.
        warm_start: whether `fit` goes on from where the last one stopped, on the same rows or on others. The encoding,
            the features and the units stay those of the first fit.
        dtype: the precision of the fit, "float64" or "float32". Results are float64.
        random_state: any NumPy seed.
        verbose: whether to show a progress bar. None shows it for long fits on a terminal or in a notebook.
        n_jobs: the number of threads. None is all cores.

    Attributes:
        posterior_: the weights' distribution, for the standardised target: `Draws` from Gibbs sampling, a
            `TensorNormal` of shape (d, R, P) from `Structured`, an `IndependentNormal` from `MeanField`.
        rank_: the rank. Where it was adapted, the number of components that hold over 1% of the target's variance.
        noise_: the noise's standard deviation, in root mean square over the training rows. If `noise` is a likelihood,
            a copy of it with the fitted `scale`.
        wild_rows_: the positions of the training rows whose targets were set aside as errors.
        features_: the fitted feature map of each column. The variational inferences whiten it, and keep it as `source`.
        history_: the `History` of the fit.

    Each column of a 2D y gets a fit of its own. `posterior_`, `noise_` and `wild_rows_` then hold one entry for each,
    `rank_` is the largest rank, and `history_` is that of the fit that went worst.
    """

    def __init__(
        self,
        rank: int | str = "auto",
        features: FeatureMap | Mapping[Any, FeatureMap] | str = "auto",
        inference: Inference | str = "gibbs",
        noise: float | str | Likelihood = "auto",
        *,
        warm_start: bool = False,
        dtype: Any = "float64",
        random_state: Seed = None,
        verbose: bool | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.rank = rank
        self.features = features
        self.inference = inference
        self.noise = noise
        self.warm_start = warm_start
        self.dtype = dtype
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, checkpoint: FilePath | None = None, **params: Any
    ) -> Self:
        """Fit the posterior. X, y and the weights may be Dask collections, under Gibbs sampling.

        Args:
            sample_weight: a row's weight multiplies its squared error, once the weights are scaled to average 1.
            checkpoint: a file for the fit's progress. The same call goes on from it, and removes it at the end.
            params: metadata for the callbacks, such as `X_val` and `y_val`. It needs scikit-learn's metadata routing.
        """
        self._noise()
        self._run(self._job(), X, y, sample_weight, checkpoint, params)
        self._warn_if_unconverged()
        return self

    def _noise(self) -> NoiseChoice:
        if isinstance(self.noise, Likelihood):
            return self.noise._mixture()
        if isinstance(self.noise, str):
            return checks.choice("noise", self.noise, ("auto", "constant", "varying"))
        return checks.positive("noise, if not a name or a Likelihood,", self.noise)

    def _present_posterior(self, rows: Rows) -> None:
        super()._present_posterior(rows)
        if isinstance(self.noise, Likelihood):
            fitted = [copy(self.noise) for _ in self._fits]
            for likelihood, scale in zip(fitted, np.ravel(self.noise_).tolist(), strict=True):
                likelihood.scale = scale
            self.noise_ = self._each(fitted)
            self._gap_variances = [None] * len(fitted)  # heavy tails make squared errors no guide to them

    def _fixed_settings(self) -> dict[str, str]:
        return super()._fixed_settings() | {"noise": str(self.noise)}


class BTNClassifier(_BTN, Classifier):
    """Bayesian probit classification, with the f of `BTNRegressor`.

    With more than two classes, each is fitted against the rest, and their probabilities are combined.

    Args:
        rank, features, inference, warm_start, dtype, random_state, verbose, n_jobs: as for `BTNRegressor`.
        class_weight: a dict of weights by class, or "balanced", which gives every class the same total weight. It
            multiplies `sample_weight`, and the probabilities are those of the weighted population.

    Attributes:
        classes_: the labels, sorted.
        posterior_: a list of the posterior of each f.
        rank_: the largest rank of those.
        features_, history_: as for `BTNRegressor`.
    """

    def __init__(
        self,
        rank: int | str = "auto",
        features: FeatureMap | Mapping[Any, FeatureMap] | str = "auto",
        inference: Inference | str = "gibbs",
        *,
        class_weight: ClassWeight = None,
        warm_start: bool = False,
        dtype: Any = "float64",
        random_state: Seed = None,
        verbose: bool | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.rank = rank
        self.features = features
        self.inference = inference
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.dtype = dtype
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, checkpoint: FilePath | None = None, **params: Any
    ) -> Self:
        """As for `BTNRegressor`. A row counts as many times as its weight, once the weights are scaled to average 1."""
        self._run(self._job(), X, y, sample_weight, checkpoint, params)
        self._warn_if_unconverged()
        return self
