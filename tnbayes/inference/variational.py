"""The BTN paper's two variational posteriors, trained by mini-batch Adam. docs/mathematics.md derives the steps."""

import math
from abc import abstractmethod

import numpy as np

from tnbayes import checks
from tnbayes.backend import Array, move, namespace, require_memory, select, to_numpy
from tnbayes.checkpoint import State
from tnbayes.distributions import IndependentNormal, TensorNormal
from tnbayes.features import FeatureMap, Polynomial
from tnbayes.features.base import constant_weights, evaluate
from tnbayes.features.whitened import whitened
from tnbayes.inference.base import Inference, Problem
from tnbayes.inference.noise import LEAST_VARIANCE
from tnbayes.inference.rollback import Rollback
from tnbayes.inference.schedule import ROUND_STEPS, Schedule, rate_share
from tnbayes.inference.variational_fit import VariationalFit
from tnbayes.inference.variational_start import Start, mean_field_start, structured_start
from tnbayes.inference.variational_terms import term_of
from tnbayes.kernels.elbo import Parameters, make_steps
from tnbayes.likelihoods import Mixture
from tnbayes.tensor import CPTensor

_AUTO_RANK = 10
_FIRST_KL_WEIGHT = 0.01
_FIRST_ERROR = 100.0  # far more than a start has


class _Variational(Inference):
    def __init__(
        self,
        *,
        batch_size: int = 128,
        learning_rate: float = 0.01,
        max_iter: int | None = None,
        tol: float = 0.005,
        prior_scale: float | None = None,
        kl_weight: float = 1.0,
        gradient: str = "exact",
        whiten: bool = True,
    ) -> None:
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.tol = tol
        self.prior_scale = prior_scale
        self.kl_weight = kl_weight
        self.gradient = gradient
        self.whiten = whiten

    @abstractmethod
    def _start(self, features: Array, rank: int, generator: np.random.Generator) -> Start: ...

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
            problem,
            batch_size,
            checks.positive("learning_rate", self.learning_rate),
            None if self.max_iter is None else checks.integer("max_iter", self.max_iter),
            checks.positive("tol", self.tol, or_zero=True),
        )
        is_sampled = checks.choice("gradient", self.gradient, ("exact", "sampled")) == "sampled"
        whiten = checks.flag("whiten", self.whiten) and not problem.start  # an earlier fit's maps are final
        prior_scale = None if self.prior_scale is None else checks.positive("prior_scale", self.prior_scale)
        kl_share = checks.positive("kl_weight", self.kl_weight) / n_rows
        n_values = n_rows * n_columns * dim + n_columns * rank * (24 * dim + 8 * batch_size)
        work, n_bytes = math.prod(shape) * (2 * batch_size + 100), n_values * dtype.itemsize
        xp = select(work * (1 if is_sampled else ROUND_STEPS), problem.x, n_bytes=n_bytes)
        require_memory(n_bytes, xp, "This fit", "Lower the rank or the dim, or use float32.")

        maps = [whitened(m, x) for m, x in zip(problem.maps, problem.x.T, strict=True)] if whiten else problem.maps
        features, prior_mean = evaluate(maps, move(problem.x, xp), dtype), constant_weights(maps)
        centre = move(prior_mean, xp, dtype)
        start, slowness = self._start(features, rank, problem.stream.host())
        if problem.start and len(problem.start["flat"]) != len(start.flat):
            raise ValueError("warm_start needs the mean_rank of the earlier fit.")
        q = start.like(move((problem.start["flat"] if problem.start else start.flat).astype(dtype), xp))
        term = term_of(problem, features, centre)
        stream = problem.stream.at(purpose=2, step=schedule.n_tried) if is_sampled else None
        steps = make_steps(q, shape, batch_size, stream, problem.workers)
        steps.slowness[...] = move(slowness.flat, xp, dtype)

        prior_variance = xp.full(shape[:2], prior_scale**2 if prior_scale else 0.3 / n_columns)
        errors, rollback = list[float](), Rollback(q.flat, steps.moments)
        if earlier := schedule.resumed or problem.start:
            prior_variance = prior_variance if prior_scale else move(earlier["prior_variance"], xp)
            term.learn(earlier["noise_variance"])
        if schedule.resumed:
            rollback.go_on_from(schedule.resumed["rollback"])
            errors += schedule.resumed["errors"]

        def variances() -> State:
            return {"prior_variance": to_numpy(prior_variance), "noise_variance": term.variance}

        def progress() -> State:
            return variances() | {"rollback": rollback.state(), "errors": [*errors]}

        def fit() -> VariationalFit:
            host = q.like(move(q.flat, np, np.float64))
            shift, variance = host.dense()
            return VariationalFit(
                posterior=self._posterior(host, prior_mean),
                maps=maps,
                noise_scale=math.sqrt(term.variance),
                noise_mixture=term.mixture,
                history=schedule.history("elbo", **{term.ERROR: np.array(errors)}),
                state=variances() | {"flat": host.flat},
                intercept=float(host.intercept[0]),
                weights=host.weights,
                mean=prior_mean[:, :, None] + shift,
                variance=variance,
            )

        with np.errstate(all="ignore"):  # a divergence is taken back
            for batches, rates in schedule.rounds(progress, fit):
                rollback.keep(prior_variance, term.variance)
                kl_weight, precision = kl_share * _FIRST_KL_WEIGHT ** (1 - schedule.warmth), 1 / prior_variance
                objective = term.objective(q, batches, precision.astype(dtype), kl_weight)
                squares = steps(objective, batches, rates * (rate_share(n_columns) * rollback.rate_share))
                learns = prior_scale is None and schedule.warmth == 1  # earlier, it would shrink around the start
                prior_variance, kl = _prior_and_kl(q, prior_variance, learns)
                schedule.shuffle()
                error, kl = to_numpy(xp.stack([term.error(squares / batches.size), kl])).tolist()
                if _has_diverged(error if math.isfinite(kl) else math.nan, errors, problem, batches):
                    prior_variance, term.variance = rollback.restore()
                    continue
                term.learn(error)
                errors.append(error)
                schedule.scores.append(term.log_likelihood(error) - kl_share * kl)
        return fit()


class MeanField(_Variational):
    """MF-BTN: an independent Gaussian for every weight.

    Args:
        batch_size: rows per Adam step.
        learning_rate: Adam's rate. On P > 10 columns it is multiplied by sqrt(10 / P).
        max_iter: the most passes over the data. None allows 300,000 steps, or 20 passes if that is more.
        tol: the fit has converged when the ELBO gains less than this, in nats per row, over a fifth of its steps.
            With 0, it runs for all of `max_iter`.
        prior_scale: the prior standard deviation of every weight. None learns one per column and basis function.
        kl_weight: multiplies the KL term. Below 1, a model of high rank keeps more of its components and may predict
            better, but its intervals can be far too narrow. Choose it on held-out rows.
        gradient: "exact", or the paper's one-sample estimate, "sampled", which is slower and noisier.
        whiten: hold the prior and the posterior, and take the steps, in a basis that is orthogonal on the training
            rows. Along that mode of the weights, the gradient is then the natural gradient. False is the paper's basis.
    """

    def _start(self, features: Array, rank: int, generator: np.random.Generator) -> Start:
        return mean_field_start((features.shape[1], features.shape[2], rank), generator)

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
        kl_weight: float = 1.0,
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
            kl_weight=kl_weight,
            gradient=gradient,
            whiten=whiten,
        )

    def _start(self, features: Array, rank: int, generator: np.random.Generator) -> Start:
        mean_rank = checks.integer("mean_rank", self.mean_rank)
        require_memory(40 * mean_rank * (features[0].size + 2 * rank), np, "This fit", "Lower mean_rank.")
        return structured_start(features, rank, mean_rank, generator)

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
    y = problem.y[rows].clip(-3, 3) if isinstance(problem.noise, Mixture) else problem.y[rows]  # as its weights do
    return not error <= 3 * np.mean(problem.row_weights[rows] * y**2) + 1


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
    column_scale = (second_moment / basis_scale).mean(axis=1, keepdims=True) + LEAST_VARIANCE
    return column_scale * (count * (second_moment / column_scale).mean(axis=0) + 1) / (count + 1)
