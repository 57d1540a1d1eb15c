"""Alternating least squares, for the objective of `tnbayes.inference.point`."""

from abc import ABC, abstractmethod
from types import ModuleType
from typing import Any

import numpy as np

from tnbayes.backend import Array, move, require_memory, select, to_numpy
from tnbayes.fitting import History, progress_bar
from tnbayes.inference.base import Problem
from tnbayes.inference.design import Design, Network
from tnbayes.inference.point import PointFit, Start, finite
from tnbayes.kernels import form

_SWEEPS = 1000
DAMPING = 1e-13  # each solve is for a change, so damping it keeps a singular system solvable and moves no fixed point


class Sweeps(ABC):
    """Each step minimises over one factor, so the objective never rises.

    The factors have columns of unit size. The components' `weights` are folded into whichever is being solved for.
    """

    def __init__(self, start: Start, network: Any, xp: ModuleType, number: Any = np.float64) -> None:
        self._start, self._network, self.xp, self._number = start, network, xp, number
        self.restart()

    def restart(self) -> None:
        start, xp = self._start, self.xp
        self.factors = move(start.constant[:, :, None] + start.shift, xp, self._number)
        self.weights = move(start.weights, xp)
        self._grams = self.factors.transpose(0, 2, 1) @ self.factors / move(start.sizes, xp)[:, None, None]
        for p, factor in enumerate([*self.factors, xp.ones((1, len(self.weights)))]):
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
    def squares(self) -> Array:
        """Each row's squared error, after a sweep."""

    @abstractmethod
    def _change(self, p: int, factor: Array, ridge: Array, row_weights: Array) -> Array:
        """The best change to factor p, each of whose rows w is penalised by `conj(w) . ridge w / 2`."""

    @abstractmethod
    def _finish(self, penalty: Array, row_weights: Array) -> float:
        """Update what is not a factor, and return the objective. That is the sweep's one synchronisation."""


class ColumnSweeps(Sweeps):
    """One factor for each column, and an intercept."""

    def __init__(self, problem: Problem, start: Start) -> None:
        (n_rows, n_columns), rank = problem.x.shape, len(start.weights)
        n_bytes = Design.bytes_needed(n_rows, problem.maps, rank)
        xp = select(n_rows * n_columns * rank**2, problem.x, n_bytes=n_bytes)
        require_memory(n_bytes, xp, "This fit", "Lower the rank or the dim.")
        self._y, self._banded = move(problem.y, xp, problem.dtype), form("banded", xp)
        self._dampings = [xp.full((1, rank, dim, 1), DAMPING) for dim in start.dims]
        super().__init__(start, Network(Design(problem.x, problem.maps, xp, problem.dtype), rank, problem.workers), xp)

    def restart(self) -> None:
        super().restart()
        self.intercept, self._target = 0.0, self._y

    def squares(self) -> Array:
        return self._squares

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
        residual = self._y - network.values().astype(np.float64)
        network.set_factor(last, self.factors[last])
        mean = row_weights @ residual / row_weights.sum()
        self._squares = (residual - mean) ** 2
        self.intercept, objective = to_numpy(self.xp.stack([mean, row_weights @ self._squares / 2 + penalty])).tolist()
        self._target = self._y - self.intercept
        return objective


@np.errstate(all="ignore")
def best_strength(sweeps: Sweeps, problem: Problem) -> float:
    """Lower the penalty step by step, with a fifth of the rows held out, until their error has passed its minimum."""
    n_rows = len(problem.y)
    is_held = problem.stream.at(purpose=4).host().permutation(n_rows) < n_rows // 5
    held, used = (move(problem.row_weights * mask, sweeps.xp, problem.dtype) for mask in (is_held, ~is_held))
    strengths, errors = n_rows * 4.0 ** -np.arange(1, 20), []
    with progress_bar(None, "penalty", problem.verbose) as bar:
        for strength in strengths.tolist():
            for _ in range(5):
                sweeps.sweep(strength, used)
            errors.append(float(held @ sweeps.squares()))
            bar.update()
            if len(errors) - np.argmin(errors) > 3:
                break
    return float(strengths[np.argmax(np.array(errors) <= 1.01 * min(errors))])


@np.errstate(all="ignore")
def descend(sweeps: Sweeps, problem: Problem, strength: float, max_iter: int | None, tol: float) -> History:
    """Sweep until the objective has settled."""
    row_weights, max_iter = move(problem.row_weights, sweeps.xp, problem.dtype), max_iter or _SWEEPS
    objectives: list[float] = []
    converged, floor = False, 1e-6 * len(problem.y)
    with progress_bar(max_iter, "sweep", problem.verbose) as bar:
        while len(objectives) < max_iter and not converged:
            objectives.append(last := sweeps.sweep(strength, row_weights))
            converged = len(objectives) > 1 and tol > 0 and objectives[-2] - last < tol * (last + floor)
            bar.update()
    reason = f"A sweep lowered the objective by less than tol={tol:g} of itself."
    if not converged:
        reason = f"The objective was still falling after {max_iter} sweeps. Raise max_iter or tol."
    return History(len(objectives), converged, reason, {"objective": np.array(objectives)})


def als(problem: Problem, alpha: float | None, max_iter: int | None, tol: float) -> PointFit:
    start = Start(problem, problem.maps)
    sweeps = ColumnSweeps(problem, start)
    strength = best_strength(sweeps, problem) if alpha is None else start.strength(alpha)
    sweeps.restart()
    history = descend(sweeps, problem, strength, max_iter, tol)
    alpha = start.alpha(strength) if alpha is None else alpha
    return PointFit(problem.maps, alpha, sweeps.intercept, to_numpy(sweeps.weights), to_numpy(sweeps.factors), history)
