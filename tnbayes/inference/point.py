"""The point estimate that the FL poster starts from: the minimum of

    1/2 sum_n w_n (y_n - b - <Phi(x_n), W>)^2  +  alpha / 2 |W|^2

over the intercept b and the CP tensor W. The penalty is on the whole tensor, so for one factor it is a ridge whose
matrix is the Hadamard product of the other factors' Gram matrices.
"""

import math
from dataclasses import dataclass

import numpy as np

from tnbayes.backend import Array, move, namespace, require_memory, select, to_numpy
from tnbayes.features import FeatureMap
from tnbayes.features.base import constant_weights, evaluate, windows
from tnbayes.fitting import History, progress_bar
from tnbayes.inference.base import Problem
from tnbayes.inference.design import Design, Network
from tnbayes.inference.schedule import Schedule, rate_share
from tnbayes.kernels import form
from tnbayes.kernels.draws import evaluate_draws
from tnbayes.kernels.elbo import Objective, Parameters, make_steps

_SWEEPS = 1000
_BATCH_SIZE, _LEARNING_RATE = 128, 0.01
_BURST = 10  # Adam steps that share one gradient of the penalty


@dataclass(eq=False)
class PointFit:
    maps: list[FeatureMap]
    alpha: float
    intercept: float
    weights: np.ndarray  # (R,)
    factors: np.ndarray  # (P, d, R)
    history: History

    def __post_init__(self) -> None:
        widths = [feature_map.width_ for feature_map in self.maps]
        self.row_cost, self.row_size = (
            sum(widths) * len(self.weights),
            len(widths) * max(widths) + 3 * len(self.weights),
        )

    def values(self, x: Array) -> Array:
        factors, weights = (move(part[..., None], namespace(x)) for part in (self.factors, self.weights))
        return self.intercept + evaluate_draws(windows(self.maps, x), factors, weights)[:, 0]


class _Start:
    """Factors near the constant 1.

    The norm of that constant is a product over the columns, and would overflow on a wide table. So the solvers work
    with `strength`, which is alpha in units in which that norm is 1.
    """

    def __init__(self, problem: Problem, alpha: float | None) -> None:
        assert problem.rank is not None
        self.constant = constant_weights(problem.maps)
        self.sizes = (self.constant**2).sum(axis=1)
        (n_columns, dim), dims = self.constant.shape, np.array([feature_map.dim_ for feature_map in problem.maps])
        n_bytes = 24 * n_columns * problem.rank * (dim + problem.rank)
        require_memory(n_bytes, np, "This fit", "Lower the rank or the features' dim.")
        spread = (np.arange(dim) < dims[:, None]) * np.sqrt(self.sizes / dims / n_columns)[:, None]
        self.shift = spread[:, :, None] * problem.stream.host().standard_normal((n_columns, dim, problem.rank))
        self.weights = (-1.0) ** np.arange(problem.rank) / problem.rank
        log_size = float(np.log(self.sizes).sum())
        # At e^60, the penalty leaves nothing but the intercept, as would any larger one.
        self.strength = _best_strength(problem, self) if alpha is None else alpha * math.exp(min(log_size, 60))
        self.alpha = self.strength * math.exp(-log_size) if alpha is None else alpha


class _Sweeps:
    """Alternating least squares. Each step minimises over one factor, so the objective never rises."""

    def __init__(self, problem: Problem, start: _Start) -> None:
        (n_rows, n_columns), rank = problem.x.shape, len(start.weights)
        self.xp = xp = select(n_rows * n_columns * rank**2, problem.x)
        require_memory(Design.bytes_needed(n_rows, problem.maps, rank), xp, "This fit", "Lower the rank or the dim.")
        design, self._sizes = Design(problem.x, problem.maps, xp, problem.dtype), start.sizes.tolist()
        self._network, self._banded = Network(design, rank, problem.workers), form("banded", xp)
        self._y, self.intercept = move(problem.y, xp, problem.dtype), 0.0
        self.factors, self.weights = move(start.constant[:, :, None] + start.shift, xp), move(start.weights, xp)
        self._grams = self.factors.transpose(0, 2, 1) @ self.factors / move(start.sizes, xp)[:, None, None]
        for p, factor in enumerate([*self.factors, xp.ones((1, rank))]):
            self._network.set_factor(p, factor)
        # Each solve is for a change, so damping it keeps a singular system solvable and moves no fixed point.
        self._dampings = [xp.full((1, rank, dim, 1), 1e-13) for dim in design.dims[:-1]]

    def sweep(self, strength: float, row_weights: Array) -> float:
        """Update every factor and the intercept, and return the objective. That is the one synchronisation."""
        xp, network, factors, grams, weights = self.xp, self._network, self.factors, self._grams, self.weights
        target, rank, last = self._y - self.intercept, len(weights), len(factors) - 1
        for p, (size, damping) in enumerate(zip(self._sizes, self._dampings, strict=True)):
            dim = damping.shape[2]
            factor, grams[p] = factors[p, :dim] * weights, strength / size
            ridge = grams.prod(axis=0)
            network.set_factor(p, factor)
            band, right = network.normal_equations(p, target, row_weights)
            band[:, :rank, 0, :rank] += ridge
            right[:, :rank] -= factor @ ridge
            root, half, _ = self._banded.factorise(band, right, damping * (band.max() + 1e-20))
            factor += self._banded.substitute(root[0], half[0])
            gram = factor.T @ factor / size
            weights = xp.sqrt(gram.diagonal()) + 1e-150
            factors[p, :dim], grams[p] = factor / weights, gram / weights / weights[:, None]
            network.set_factor(p, factor if p == last else factors[p])
        residual = self._y - network.values().astype(np.float64)
        network.set_factor(last, factors[last])
        mean = row_weights @ residual / row_weights.sum()
        self.squares, self.weights = (residual - mean) ** 2, weights
        objective = row_weights @ self.squares + strength * weights @ grams.prod(axis=0) @ weights
        self.intercept, objective = to_numpy(xp.stack([mean, objective / 2])).tolist()
        return _finite(objective)


@np.errstate(all="ignore")
def _best_strength(problem: Problem, start: _Start) -> float:
    """Lower the penalty step by step, with a fifth of the rows held out, until their error has passed its minimum."""
    sweeps, n_rows = _Sweeps(problem, start), len(problem.y)
    is_held = problem.stream.at(purpose=4).host().permutation(n_rows) < n_rows // 5
    held, used = (move(problem.row_weights * mask, sweeps.xp, problem.dtype) for mask in (is_held, ~is_held))
    strengths, errors = n_rows * 4.0 ** -np.arange(1, 20), []
    for strength in strengths.tolist():
        for _ in range(5):
            sweeps.sweep(strength, used)
        errors.append(float(held @ sweeps.squares))
        if len(errors) - np.argmin(errors) > 3:
            break
    return float(strengths[np.argmax(np.array(errors) <= 1.01 * min(errors))])


@np.errstate(all="ignore")
def als(problem: Problem, alpha: float | None, max_iter: int | None, tol: float) -> PointFit:
    start, n_rows, max_iter = _Start(problem, alpha), len(problem.y), max_iter or _SWEEPS
    sweeps = _Sweeps(problem, start)
    row_weights = move(problem.row_weights, sweeps.xp, problem.dtype)
    objectives: list[float] = []
    with progress_bar(max_iter, "sweep", problem.verbose) as bar:
        while len(objectives) < max_iter and not _has_settled(objectives, tol, n_rows):
            objectives.append(sweeps.sweep(start.strength, row_weights))
            bar.update()
    converged = _has_settled(objectives, tol, n_rows)
    reason = f"A sweep lowered the objective by less than tol={tol:g} of itself."
    if not converged:
        reason = f"The objective was still falling after {max_iter} sweeps. Raise max_iter or tol."
    history = History(len(objectives), converged, reason, {"objective": np.array(objectives)})
    weights, factors = to_numpy(sweeps.weights), to_numpy(sweeps.factors)
    return PointFit(problem.maps, start.alpha, sweeps.intercept, weights, factors, history)


def sgd(problem: Problem, alpha: float | None, max_iter: int | None, tol: float) -> PointFit:
    """The variational step with no variance and no prior, and the penalty's gradient added."""
    start, n_rows, dtype = _Start(problem, alpha), len(problem.x), problem.dtype
    shape, batch_size = start.shift.shape, min(_BATCH_SIZE, n_rows)
    xp = select(math.prod(shape) * batch_size, problem.x)
    n_bytes = dtype.itemsize * shape[0] * (n_rows * shape[1] + 8 * batch_size * shape[2])
    require_memory(n_bytes, xp, "This fit", "Use solver='als', which does not hold the features.")
    rate = _LEARNING_RATE * rate_share(shape[0])
    schedule = Schedule(n_rows, batch_size, rate, max_iter, 10 * tol, problem.stream.at(purpose=1), problem.verbose)
    q = Parameters.zeros(shape, None, dtype)
    q.shift[...], q.weights[...], q.log_variance[...] = start.shift / 3, start.weights, -30
    q = q.like(move(q.flat, xp))
    y, row_weights, constant = (move(array, xp, dtype) for array in (problem.y, problem.row_weights, start.constant))
    data = Objective(evaluate(problem.maps, move(problem.x, xp), dtype), y, row_weights, constant, constant, 1.0, 0.0)
    steps, sizes = make_steps(q, shape, batch_size, None, problem.workers), move(start.sizes, xp)[:, None, None]
    push, objectives, ones = q.like(steps.added_gradient), [], xp.ones((1, shape[2], shape[2]))
    with np.errstate(all="ignore"):
        for batches, rates in schedule:
            error = 0.0
            for first in range(0, len(rates), _BURST):
                factors = constant[:, :, None] + q.shift
                grams = factors.transpose(0, 2, 1) @ factors / sizes
                before = xp.cumprod(xp.concatenate([ones * (start.strength / n_rows), grams]), axis=0)
                after = xp.cumprod(xp.concatenate([ones, grams[:0:-1]]), axis=0)[::-1]
                push.shift[...] = factors @ (before[:-1] * after * (q.weights[:, None] * q.weights) / sizes)
                push.weights[...] = before[-1] @ q.weights
                error += steps(data, batches[first : first + _BURST], rates[first : first + _BURST])
            objectives.append(_finite(float(error / batches.size + abs(push.weights @ q.weights)) * n_rows / 2))
            schedule.scores.append(-math.log(objectives[-1] + 1e-6 * n_rows))
    q = q.like(move(q.flat, np, np.float64))
    history = schedule.history("objective", objective=np.array(objectives))
    return PointFit(
        problem.maps, start.alpha, float(q.intercept[0]), q.weights, start.constant[:, :, None] + q.shift, history
    )


def _has_settled(objectives: list[float], tol: float, n_rows: int) -> bool:
    return len(objectives) > 1 and tol > 0 and objectives[-2] - objectives[-1] < tol * (objectives[-1] + 1e-6 * n_rows)


def _finite(objective: float) -> float:
    if not math.isfinite(objective):
        raise FloatingPointError("The fit diverged. Use dtype='float64', a larger alpha or a bounded feature map.")
    return objective
