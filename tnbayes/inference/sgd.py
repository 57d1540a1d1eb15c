"""Mini-batch Adam, for the objective of `tnbayes.inference.point`."""

import math

import numpy as np

from tnbayes.backend import move, require_memory, select
from tnbayes.checkpoint import State, stored
from tnbayes.features.base import evaluate
from tnbayes.inference.als import ColumnSweeps, best_strength, chosen_strength
from tnbayes.inference.base import Problem
from tnbayes.inference.point import PointFit, Start, finite
from tnbayes.inference.schedule import Schedule, rate_share
from tnbayes.kernels.elbo import Objective, Parameters, make_steps

_BATCH_SIZE, _LEARNING_RATE = 128, 0.01
_BURST = 10  # Adam steps that share one gradient of the penalty


def sgd(problem: Problem, alpha: float | None, max_iter: int | None, tol: float) -> PointFit:
    """The variational step with no variance and no prior, and the penalty's gradient added."""
    start, n_rows, dtype = Start(problem, problem.maps), len(problem.x), problem.dtype
    shape, batch_size = start.shift.shape, min(_BATCH_SIZE, n_rows)
    n_bytes = dtype.itemsize * shape[0] * (n_rows * shape[1] + 8 * batch_size * shape[2])
    xp = select(2 * math.prod(shape) * batch_size * _BURST, problem.x, n_bytes=n_bytes)
    require_memory(n_bytes, xp, "This fit", "Use solver='als', which does not hold the features.")
    strength = chosen_strength(alpha, start, problem, lambda: best_strength(ColumnSweeps(problem, start), problem))
    schedule = Schedule(problem, batch_size, _LEARNING_RATE * rate_share(shape[0]), max_iter, 10 * tol)
    q = Parameters.zeros(shape, None, dtype)
    q.shift[...], q.weights[...], q.log_variance[...] = start.shift / 3, start.weights, -30
    earlier = schedule.resumed or problem.start
    q = q.like(move(earlier["flat"].astype(dtype) if earlier else q.flat, xp))
    y, row_weights, constant = (move(array, xp, dtype) for array in (problem.y, problem.row_weights, start.constant))
    data = Objective(evaluate(problem.maps, move(problem.x, xp), dtype), y, row_weights, constant, constant, 1.0, 0.0)
    steps, sizes = make_steps(q, shape, batch_size, None, problem.workers), move(start.sizes, xp)[:, None, None]
    push, objectives, ones = q.like(steps.added_gradient), [], xp.ones((1, shape[2], shape[2]))
    if schedule.resumed:
        steps.moments[...], objectives = move(schedule.resumed["moments"], xp), list(schedule.resumed["objectives"])

    def progress() -> State:
        return stored({"flat": q.flat, "moments": steps.moments, "objectives": objectives})

    def fit() -> PointFit:
        host, used = q.like(move(q.flat, np, np.float64)), start.alpha(strength) if alpha is None else alpha
        history = schedule.history("objective", objective=np.array(objectives))
        factors, state = start.constant[:, :, None] + host.shift, {"strength": strength, "flat": host.flat}
        return PointFit(problem.maps, used, float(host.intercept[0]), host.weights, factors, history, state)

    with np.errstate(all="ignore"):
        for batches, rates in schedule.rounds(progress, fit):
            error = 0.0
            for first in range(0, len(rates), _BURST):
                factors = constant[:, :, None] + q.shift
                grams = factors.transpose(0, 2, 1) @ factors / sizes
                before = xp.cumprod(xp.concatenate([ones * (strength / n_rows), grams]), axis=0)
                after = xp.cumprod(xp.concatenate([ones, grams[:0:-1]]), axis=0)[::-1]
                push.shift[...] = factors @ (before[:-1] * after * (q.weights[:, None] * q.weights) / sizes)
                push.weights[...] = before[-1] @ q.weights
                error += steps(data, batches[first : first + _BURST], rates[first : first + _BURST])
            objectives.append(finite(float(error / batches.size + abs(push.weights @ q.weights)) * n_rows / 2))
            schedule.scores.append(-math.log(objectives[-1] + 1e-6 * n_rows))
    return fit()
