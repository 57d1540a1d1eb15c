"""Alternating least squares, for the objective of `tnbayes.inference.point`."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from tnbayes.backend import Array, Stream, move, namespace, to_numpy
from tnbayes.backend.shards import beside, cast, each, first_rows, total
from tnbayes.checkpoint import State, restore, state_of
from tnbayes.fitting import History, progress_bar
from tnbayes.inference.base import Problem
from tnbayes.inference.design import Design
from tnbayes.inference.point import PointFit, Start, finite
from tnbayes.inference.sharded_design import design_of
from tnbayes.kernels import form

_SWEEPS = 1000
DAMPING = 1e-13  # each solve is for a change, so damping it keeps a singular system solvable and moves no fixed point


class Sweeps(ABC):
    """Each step minimises over one factor, so the objective never rises.

    The factors have columns of unit size. The components' `weights` are folded into whichever is being solved for.
    """

    STATE: tuple[str, ...] = "factors", "weights", "_grams"
    y: Array  # on the device of the rows

    def __init__(self, start: Start, network: Any, xp: ModuleType, number: Any = np.float64) -> None:
        self._start, self._network, self.xp, self._number = start, network, xp, number
        self.restart()

    def restart(self) -> None:
        start, xp = self._start, self.xp
        self.factors = move(start.constant[:, :, None] + start.shift, xp, self._number)
        self.weights = move(start.weights, xp)
        self._grams = self.factors.transpose(0, 2, 1) @ self.factors / move(start.sizes, xp)[:, None, None]
        self._rebuild()

    def state(self) -> State:
        return state_of(self, self.STATE)

    def go_on_from(self, state: State) -> None:
        restore(self, state, self.xp)
        self._rebuild()

    def _rebuild(self) -> None:
        for p, factor in enumerate([*self.factors, self.xp.ones((1, len(self.weights)))]):
            self._network.set_factor(p, factor)

    def sweep(self, strength: float, row_weights: Array) -> float:
        """Update everything, and return the objective."""
        factors, grams, weights = self.factors, self._grams, self.weights
        for p, (size, dim) in enumerate(zip(self._start.sizes.tolist(), self._start.dims, strict=True)):
            factor, grams[p] = factors[p, :dim] * weights, strength / size
            factor += self._change(p, factor, grams.prod(axis=0), row_weights)
            gram = factor.T.conj() @ factor / size
            weights = self.xp.sqrt(gram.diagonal().real) + 1e-150
            inverse = 1 / weights
            factors[p, :dim], grams[p] = factor * inverse, gram * (inverse * inverse[:, None])
            self._network.set_factor(p, factors[p])
        self.weights = weights
        return finite(self._finish(strength * weights @ grams.prod(axis=0).real @ weights / 2, row_weights))

    @abstractmethod
    def residual(self) -> Array:
        """At each row, after a sweep."""

    @abstractmethod
    def _change(self, p: int, factor: Array, ridge: Array, row_weights: Array) -> Array:
        """The best change to factor p, each of whose rows w is penalised by `conj(w) . ridge w / 2`."""

    @abstractmethod
    def _finish(self, penalty: Array, row_weights: Array) -> float:
        """Update what is not a factor, and return the objective. That is the sweep's one synchronisation."""


class ColumnSweeps(Sweeps):
    """One factor for each column, and an intercept. The rows may be `Sharded`."""

    STATE = *Sweeps.STATE, "intercept"

    def __init__(self, problem: Problem, start: Start) -> None:
        n_rows, rank = len(problem.x), len(start.weights)
        work, n_bytes = n_rows * len(problem.maps) * rank**2, Design.bytes_needed(n_rows, problem.maps, rank)
        x = problem.placed(work, n_bytes, "Lower the rank or the dim.")
        xp, self.y = namespace(x), beside(problem.y, x, problem.dtype)
        self._banded, self._dampings = form("banded", xp), [xp.full((1, rank, dim, 1), DAMPING) for dim in start.dims]
        super().__init__(start, design_of(x, problem.maps, problem.dtype, rank).network(rank, problem.workers), xp)

    def restart(self) -> None:
        self.intercept = 0.0
        super().restart()

    def residual(self) -> Array:
        return each(operator.sub, self._residual, self.intercept)

    def _rebuild(self) -> None:
        super()._rebuild()
        self._target = each(operator.sub, self.y, self.intercept)

    def _change(self, p: int, factor: Array, ridge: Array, row_weights: Array) -> Array:
        rank = len(ridge)
        self._network.set_factor(p, factor)
        band, right = self._network.normal_equations(p, self._target, row_weights)
        band[:, :rank, 0, :rank] += ridge
        right[:, :rank] -= factor @ ridge
        root, half, _ = self._banded.factorise(band, right, self._dampings[p] * (band.max() + 1e-20))
        return self._banded.substitute(root[0], half[0])

    def _finish(self, penalty: Array, row_weights: Array) -> float:
        network, last = self._network, len(self.factors) - 1
        network.set_factor(last, self.factors[last] * self.weights)
        self._residual = each(operator.sub, self.y, cast(network.values(), np.float64))
        network.set_factor(last, self.factors[last])
        sums = total(_moments, row_weights, self._residual, self.intercept)
        count, first, second, penalty = to_numpy(self.xp.stack([*sums, penalty])).tolist()
        self.intercept += first / count
        self._target = each(operator.sub, self.y, self.intercept)
        return (second - first**2 / count) / 2 + penalty


@np.errstate(all="ignore")
def best_strength(sweeps: Sweeps, problem: Problem) -> float:
    """Lower the penalty step by step, with a fifth of the rows held out, until their error has passed its minimum."""
    n_rows, checkpoint, errors = len(problem.y), problem.checkpoint.part("search"), []
    is_held = each(_is_held, problem.row_weights, first_rows(problem.y), n_rows, problem.stream.at(purpose=4))
    held, used = (
        beside(each(_where, is_held, side, problem.row_weights), sweeps.y, problem.dtype) for side in (True, False)
    )
    if resumed := checkpoint.state:
        sweeps.go_on_from(resumed["sweeps"])
        errors = list(resumed["errors"])

    def progress() -> State:
        return {"sweeps": sweeps.state(), "errors": list(errors)}

    strengths = n_rows * 4.0 ** -np.arange(1, 20)
    with progress_bar(None, "penalty", problem.verbose) as bar:
        while len(errors) < len(strengths) and (not errors or len(errors) - np.argmin(errors) <= 3):
            for _ in range(5):
                sweeps.sweep(float(strengths[len(errors)]), used)
            errors.append(float(total(_moments, held, sweeps.residual(), 0.0)[2]))
            checkpoint.offer(progress)
            bar.update()
    checkpoint.offer(progress, is_last=True)
    return float(strengths[np.argmax(np.array(errors) <= 1.01 * min(errors))])


@np.errstate(all="ignore")
def descend[Result](
    sweeps: Sweeps,
    problem: Problem,
    strength: float,
    max_iter: int | None,
    tol: float,
    fit: Callable[[History], Result],
) -> Result:
    """Sweep until the objective has settled. `fit` makes a result of the sweeps as they stand."""
    row_weights, max_iter = beside(problem.row_weights, sweeps.y, problem.dtype), max_iter or _SWEEPS
    checkpoint, objectives, floor = problem.checkpoint.part("descent"), [], 1e-6 * len(problem.y)
    if resumed := checkpoint.state:
        sweeps.go_on_from(resumed["sweeps"])
        objectives = list(resumed["objectives"])

    def progress() -> State:
        return {"sweeps": sweeps.state(), "objectives": list(objectives)}

    def has_converged() -> bool:
        return len(objectives) > 1 and tol > 0 and objectives[-2] - objectives[-1] < tol * (objectives[-1] + floor)

    def result() -> Result:
        reason = f"A sweep lowered the objective by less than tol={tol:g} of itself."
        if not has_converged():
            reason = f"The objective was still falling after {len(objectives)} sweeps. Raise max_iter or tol."
        return fit(History(len(objectives), has_converged(), reason, {"objective": np.array(objectives)}))

    with progress_bar(max_iter, "sweep", problem.verbose) as bar, problem.task.loop("sweep", max_iter, result):
        bar.update(len(objectives))
        while len(objectives) < max_iter and not has_converged() and not problem.task.is_stopped:
            with problem.task.step():
                objectives.append(sweeps.sweep(strength, row_weights))
                checkpoint.offer(progress)
                bar.update()
    checkpoint.offer(progress, is_last=True)
    return result()


def chosen_strength(alpha: float | None, start: Start, problem: Problem, search: Callable[[], float]) -> float:
    """The given one, or else that of the fit that this one goes on from, or else what a search finds."""
    if alpha is not None:
        return start.strength(alpha)
    return problem.start["strength"] if problem.start else search()


def als(problem: Problem, alpha: float | None, max_iter: int | None, tol: float) -> PointFit:
    """The rows may be `Sharded`."""
    start = Start(problem, problem.maps)
    sweeps = ColumnSweeps(problem, start)
    strength = chosen_strength(alpha, start, problem, lambda: best_strength(sweeps, problem))
    if problem.start:
        sweeps.go_on_from(problem.start["sweeps"])
    else:
        sweeps.restart()
    alpha = start.alpha(strength) if alpha is None else alpha

    def fit(history: History) -> PointFit:
        weights, factors = to_numpy(sweeps.weights), to_numpy(sweeps.factors)
        state = {"strength": strength, "sweeps": sweeps.state()}
        return PointFit(problem.maps, alpha, sweeps.intercept, weights, factors, history, state)

    return descend(sweeps, problem, strength, max_iter, tol, fit)


def _moments(weights: Array, values: Array, centre: float) -> tuple[Array, Array, Array]:
    """About a centre near their mean, so that nothing cancels."""
    weights, values = weights.astype(np.float64, copy=False), values - centre
    return weights.sum(), weights @ values, weights @ values**2


def _is_held(rows: Array, first: int, n_rows: int, stream: Stream) -> np.ndarray:
    """One row at random of every five that follow each other, wherever the shards end."""
    five, place = np.divmod(first + np.arange(len(rows)), 5)
    chosen = (5 * stream.uniform((five[-1] + 1 - five[0],), start=first // 5)).astype(np.intp)
    return (chosen[five - five[0]] == place) & (five < n_rows // 5)


def _where(mask: np.ndarray, side: bool, weights: np.ndarray) -> np.ndarray:
    return (mask == side) * weights
