"""The BTN paper's two variational posteriors, trained by mini-batch Adam. docs/mathematics.md derives the steps."""

import math
from abc import abstractmethod

import numpy as np

from tnbayes import checks
from tnbayes.backend import Array, move, namespace, require_memory, select, to_numpy
from tnbayes.distributions import IndependentNormal, TensorNormal
from tnbayes.features import FeatureMap, Polynomial
from tnbayes.features.base import constant_weights, evaluate
from tnbayes.features.whitened import whitened
from tnbayes.inference.base import Inference, Problem
from tnbayes.inference.rollback import Rollback
from tnbayes.inference.schedule import ROUND_STEPS, Schedule, rate_share
from tnbayes.inference.variational_fit import VariationalFit
from tnbayes.kernels.elbo import Objective, Parameters, make_steps
from tnbayes.tensor import CPTensor

_AUTO_RANK = 10
_FIRST_KL_WEIGHT = 0.01
_FIRST_ERROR = 100.0  # far more than a start has
_LEAST_VARIANCE = 1e-12


class _Variational(Inference):
    def __init__(
        self,
        *,
        batch_size: int = 128,
        learning_rate: float = 0.01,
        max_iter: int | None = None,
        tol: float = 0.005,
        prior_scale: float | None = None,
        gradient: str = "exact",
        whiten: bool = True,
    ) -> None:
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.tol = tol
        self.prior_scale = prior_scale
        self.gradient = gradient
        self.whiten = whiten

    @abstractmethod
    def _start(self, shape: tuple[int, int, int], spread: float, generator: np.random.Generator) -> Parameters:
        """Parameters whose shift has standard deviation `spread`, and whose variances are `spread^2 / 10`."""

    @abstractmethod
    def _posterior(self, q: Parameters, prior_mean: np.ndarray) -> TensorNormal | IndependentNormal:
        """The distribution of the weights, with the paper's order of modes: (d, R, P)."""

    def default_features(self, n_columns: int) -> FeatureMap:
        return Polynomial(10)

    def run(self, problem: Problem) -> VariationalFit:
        if problem.noise == "varying":
            raise ValueError("noise='varying' needs inference='gibbs'.")
        (n_rows, n_columns), dim, dtype = problem.x.shape, max(m.dim_ for m in problem.maps), problem.dtype
        shape = (n_columns, dim, rank := problem.rank or _AUTO_RANK)
        batch_size = min(checks.integer("batch_size", self.batch_size), n_rows)
        schedule = Schedule(
            n_rows,
            batch_size,
            checks.positive("learning_rate", self.learning_rate),
            None if self.max_iter is None else checks.integer("max_iter", self.max_iter),
            checks.positive("tol", self.tol, or_zero=True),
            problem.stream.at(purpose=1),
            problem.verbose,
        )
        is_sampled = checks.choice("gradient", self.gradient, ("exact", "sampled")) == "sampled"
        whiten = checks.flag("whiten", self.whiten)
        prior_scale = None if self.prior_scale is None else checks.positive("prior_scale", self.prior_scale)
        n_values = n_rows * n_columns * dim + n_columns * rank * (24 * dim + 8 * batch_size)
        work, n_bytes = math.prod(shape) * (2 * batch_size + 100), n_values * dtype.itemsize
        xp = select(work * (1 if is_sampled else ROUND_STEPS), problem.x, n_bytes=n_bytes)
        require_memory(n_bytes, xp, "This fit", "Lower the rank or the dim, or use float32.")

        # Every factor starts near the constant 1, so that products of any number of them neither vanish nor explode.
        start = self._start(shape, 0.1 / math.sqrt(n_columns), problem.stream.host())
        start.weights[:] = (-1.0) ** np.arange(rank) / math.sqrt(rank)
        start.intercept[:] = -start.weights.sum()
        q = start.like(move(start.flat, xp, dtype))
        maps = [whitened(m, x) for m, x in zip(problem.maps, problem.x.T, strict=True)] if whiten else problem.maps
        features, prior_mean = evaluate(maps, move(problem.x, xp), dtype), constant_weights(maps)
        y, row_weights, centre = (move(array, xp, dtype) for array in (problem.y, problem.row_weights, prior_mean))
        steps = make_steps(q, shape, batch_size, problem.stream.at(purpose=2) if is_sampled else None, problem.workers)

        prior_variance = xp.full(shape[:2], prior_scale**2 if prior_scale else 0.3 / n_columns)
        noise_variance = 0.1 if isinstance(problem.noise, str) else max(problem.noise**2, _LEAST_VARIANCE)
        errors, rollback = list[float](), Rollback(q.flat, steps.moments)
        with np.errstate(all="ignore"):  # a divergence is taken back
            for batches, rates in schedule:
                rollback.keep(prior_variance, noise_variance)
                kl_weight = _FIRST_KL_WEIGHT ** (1 - schedule.warmth) / n_rows
                precision = (1 / prior_variance).astype(dtype)
                objective = Objective(features, y, row_weights, centre, precision, 1 / noise_variance, kl_weight)
                error = steps(objective, batches, rates * (rate_share(n_columns) * rollback.rate_share)) / batches.size
                learns = prior_scale is None and schedule.warmth == 1  # earlier, it would shrink around the start
                prior_variance, kl = _prior_and_kl(q, prior_variance, learns)
                schedule.shuffle()
                error, kl = to_numpy(xp.stack([error, kl])).tolist()
                if _has_diverged(error if math.isfinite(kl) else math.nan, errors, problem, batches):
                    prior_variance, noise_variance = rollback.restore()
                    continue
                if isinstance(problem.noise, str):
                    noise_variance = max(error, _LEAST_VARIANCE)
                errors.append(error)
                log_likelihood = -0.5 * (error / noise_variance + math.log(2 * math.pi * noise_variance))
                schedule.scores.append(log_likelihood - kl / n_rows)

        q = q.like(move(q.flat, np, np.float64))
        shift, variance = q.dense()
        return VariationalFit(
            posterior=self._posterior(q, prior_mean),
            maps=maps,
            noise_std=math.sqrt(noise_variance),
            history=schedule.history("elbo", squared_error=np.array(errors)),
            intercept=float(q.intercept[0]),
            weights=q.weights,
            mean=prior_mean[:, :, None] + shift,
            variance=variance,
        )


class MeanField(_Variational):
    """MF-BTN: an independent Gaussian for every weight.

    Args:
        batch_size: rows per Adam step.
        learning_rate: Adam's rate. On P > 10 columns it is multiplied by sqrt(10 / P).
        max_iter: the most passes over the data. None allows 300,000 steps, or 20 passes if that is more.
        tol: the fit has converged when the ELBO gains less than this, in nats per row, over a fifth of its steps.
            With 0, it runs for all of `max_iter`.
        prior_scale: the prior standard deviation of every weight. None learns one per column and basis function.
        gradient: "exact", or the paper's one-sample estimate, "sampled", which is slower and noisier.
        whiten: hold the prior and the posterior, and take the steps, in a basis that is orthogonal on the training
            rows. Along that mode of the weights, the gradient is then the natural gradient. False is the paper's basis.
    """

    def _start(self, shape: tuple[int, int, int], spread: float, generator: np.random.Generator) -> Parameters:
        q = Parameters.zeros(shape, None, np.float64)
        q.shift[...], q.log_variance[...] = generator.normal(0, spread, shape), math.log(spread**2 / 10)
        return q

    def _posterior(self, q: Parameters, prior_mean: np.ndarray) -> IndependentNormal:
        shift, variance = q.dense()
        return IndependentNormal((prior_mean[:, :, None] + shift).transpose(1, 2, 0), variance.transpose(1, 2, 0))


class Structured(_Variational):
    """SP-BTN: a tensor-variate Gaussian with diagonal mode covariances, whose mean is the prior's plus a CP tensor.

    Args:
        mean_rank: the rank M_R of that CP tensor. The other arguments are those of `MeanField`.
    """

    def __init__(
        self,
        *,
        mean_rank: int = 20,
        batch_size: int = 128,
        learning_rate: float = 0.01,
        max_iter: int | None = None,
        tol: float = 0.005,
        prior_scale: float | None = None,
        gradient: str = "exact",
        whiten: bool = True,
    ) -> None:
        self.mean_rank = mean_rank
        super().__init__(
            batch_size=batch_size,
            learning_rate=learning_rate,
            max_iter=max_iter,
            tol=tol,
            prior_scale=prior_scale,
            gradient=gradient,
            whiten=whiten,
        )

    def _start(self, shape: tuple[int, int, int], spread: float, generator: np.random.Generator) -> Parameters:
        mean_rank = checks.integer("mean_rank", self.mean_rank)
        require_memory(40 * mean_rank * (shape[0] * shape[1] + 2 * shape[2]), np, "This fit", "Lower mean_rank.")
        q = Parameters.zeros(shape, mean_rank, np.float64)
        for factor in (q.column_factor, q.basis_factor, q.component_factor):
            factor[...] = generator.normal(0, (spread / math.sqrt(mean_rank)) ** (1 / 3), factor.shape)
        q.component_log_variance[...] = math.log(spread**2 / 10)
        return q

    def _posterior(self, q: Parameters, prior_mean: np.ndarray) -> TensorNormal:
        n_columns = len(prior_mean)
        prior = CPTensor((None, [prior_mean.T, np.ones((len(q.weights), n_columns)), np.eye(n_columns)]))
        shift = CPTensor((None, [q.basis_factor, q.component_factor.T, q.column_factor]))
        log_variances = (q.basis_log_variance, q.component_log_variance, q.column_log_variance)
        return TensorNormal(shift + prior, [np.exp(log_variance) for log_variance in log_variances])


def _has_diverged(error: float, errors: list[float], problem: Problem, rows: np.ndarray) -> bool:
    """Whether a round's error is far above both the last one and that of predicting a constant."""
    if error <= 3 * (errors[-1] if errors else _FIRST_ERROR):
        return False
    return not error <= 3 * np.mean(problem.row_weights[rows] * problem.y[rows] ** 2) + 1


def _prior_and_kl(q: Parameters, prior_variance: Array, learns: bool) -> tuple[Array, Array]:
    """The prior's variances, after a step if it `learns`; and the KL term, with the penalty on the weights c."""
    xp, (shift, variance), rank = namespace(q.flat), q.dense(), len(q.weights)
    second_moment = (shift * shift + variance).mean(axis=2, dtype=np.float64)
    if learns:
        prior_variance = _learn_prior(second_moment, prior_variance, rank)
    kl = rank * (second_moment / prior_variance - 1 + xp.log(prior_variance)).sum() - xp.log(variance).sum()
    return prior_variance, 0.5 * (kl + q.weights @ q.weights)


def _learn_prior(second_moment: Array, variance: Array, rank: int) -> Array:
    """An EM step for the prior variances, (P, d): a scale per column times a scale per basis function.

    One imagined weight pulls each of the latter towards their mean, so that a small model cannot rule a function out.
    """
    basis_scale, count = variance[0] / variance[0].mean(), len(variance) * rank
    column_scale = (second_moment / basis_scale).mean(axis=1, keepdims=True) + _LEAST_VARIANCE
    return column_scale * (count * (second_moment / column_scale).mean(axis=0) + 1) / (count + 1)
