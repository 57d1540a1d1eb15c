"""The feature-learning model of the FL poster: the minimum of

    1/2 sum_n w_n |y_n - b - sum_k lambda_k <Phi_k(x_n), W>|^2  +  alpha / 2 |W|^2  +  penalty(lambda)

over lambda and the CP tensor W, where b is the target's weighted mean. With quantized features W is complex, and so
is the residual. Predictions are the real part.
"""

import math
from dataclasses import dataclass, replace
from itertools import cycle
from typing import cast

import numpy as np

from tnbayes.backend import Array, move, namespace, to_numpy
from tnbayes.checkpoint import State
from tnbayes.features.candidates import Candidates
from tnbayes.fitting import History, Task
from tnbayes.inference.als import DAMPING, Sweeps, best_strength, chosen_strength, descend
from tnbayes.inference.base import Problem
from tnbayes.inference.dense import as_band
from tnbayes.inference.lambdas import Penalty
from tnbayes.inference.point import Start, finite
from tnbayes.inference.shared_design import CURE, GPU_SHARE, SharedDesign, SharedNetwork, row_work
from tnbayes.inference.shared_values import shared_values
from tnbayes.kernels import form


@dataclass(eq=False)
class SharedFit:
    maps: list[Candidates]
    alpha: float
    intercept: float
    lambdas: np.ndarray  # (K,)
    weights: np.ndarray  # (R,)
    factors: np.ndarray  # (modes, d, R)
    history: History
    state: State  # where the solver stopped

    def __post_init__(self) -> None:
        self.dims = [column.dim_ for column in self.maps for _ in range(column.n_modes)]
        self.row_cost = 2 * len(self.lambdas) * self.factors.size
        self.row_size = 2 * len(self.lambdas) * len(self.factors) * self.factors.shape[1]

    def values(self, x: Array) -> Array:
        parts = (move(part[..., None], namespace(x)) for part in (self.lambdas, self.weights, self.factors))
        return self.intercept + shared_values(self.maps, x, *parts)[:, 0]


class SharedSweeps(Sweeps):
    """One factor for each mode, and then lambda, unless `penalty` is None."""

    STATE = *Sweeps.STATE, "_on_tensor"

    def __init__(self, problem: Problem, start: Start, penalty: Penalty | None) -> None:
        columns, n_rows, rank = cast(list[Candidates], problem.maps), len(problem.x), len(start.weights)
        n_bytes = SharedDesign.bytes_needed(n_rows, columns, rank, problem.dtype)
        x = problem.placed(GPU_SHARE * n_rows * len(start.dims) * row_work(columns, rank), n_bytes, CURE)
        self.design = design = SharedDesign(x, columns, xp := namespace(x), problem.dtype)
        self.penalty, self.intercept = penalty, float(problem.row_weights @ problem.y) / n_rows
        self.y = move(problem.y - self.intercept, xp, problem.dtype)
        self._banded, self._damping = form("banded", xp), xp.full((1, 2 * max(start.dims) * rank, 1, 1), DAMPING)
        super().__init__(start, SharedNetwork(design, rank, problem.workers), xp, design.wide)

    def restart(self) -> None:
        super().restart()
        self.set_lambdas(np.full(self.design.n_candidates, self.design.n_candidates**-0.5))

    def state(self) -> State:
        return super().state() | {"lambdas": self.lambdas.copy()}

    def go_on_from(self, state: State) -> None:
        super().go_on_from(state)
        self.set_lambdas(state["lambdas"].copy())

    def set_lambdas(self, lambdas: np.ndarray) -> None:
        self.lambdas = lambdas
        self._network.set_lambdas(move(lambdas, self.xp))

    def _change(self, p: int, factor: Array, ridge: Array, row_weights: Array) -> Array:
        """A complex system is solved as the real one for the conjugate of the factor, which is twice its size."""
        xp, rank, (matrix, right) = self.xp, len(ridge), self._network.gram(p, self.y, row_weights)
        if is_complex := factor.dtype.kind == "c":
            matrix = matrix.view(factor.dtype)
            matrix = matrix[::2] - 1j * matrix[1::2]  # A^H A
        for j in range(0, len(matrix), rank):
            block = matrix[j : j + rank, j : j + rank]
            block += ridge
        right -= matrix.dot(factor.ravel()).conj().view(np.float64)
        if is_complex:
            matrix = xp.concatenate([matrix, 1j * matrix], axis=1).view(np.float64).reshape(len(right), -1)
        damping = self._damping[:, : len(right)] * (matrix.diagonal().max() + 1e-20)
        root, half, _ = self._banded.factorise(*as_band(matrix, right, self.design.dtype), damping)
        change = xp.ascontiguousarray(self._banded.substitute(root[0], half[0]))
        return change.view(factor.dtype).conj().reshape(factor.shape)

    def _finish(self, penalty: Array, row_weights: Array) -> float:
        xp, y = self.xp, self.y.astype(np.float64)
        values = self._network.candidate_values(self.weights)
        # Around the present lambda, so that a small residual keeps its digits.
        both = xp.concatenate([values, (y - values @ move(self.lambdas, xp))[:, None]], axis=1)
        sums = ((both.T.conj() * row_weights) @ both).real
        fetched = to_numpy(xp.concatenate([sums.ravel(), penalty.reshape(1)]))
        sums, self._on_tensor, lambdas = fetched[:-1].reshape(sums.shape), float(fetched[-1]), self.lambdas
        objective = finite(sums[-1, -1] / 2 + self._on_tensor)
        if self.penalty is not None:
            objective += self.penalty(lambdas)
            best = self.penalty.minimise(sums[:-1, :-1], sums[:-1, :-1] @ lambdas + sums[-1, :-1])
            # Within the unit ball, lambda grows to the sphere and W shrinks to match, which lowers the penalty on W.
            size = math.sqrt(best @ best) if self.penalty.kind == "unit_norm" else 1.0
            step, on_tensor = np.concatenate([lambdas - best, [1.0]]), self._on_tensor * size**2
            if size and (lower := step @ sums @ step / 2 + on_tensor + self.penalty(best)) < objective:
                self.weights, self._on_tensor, lambdas, objective = self.weights * size, on_tensor, best, lower
                self.set_lambdas(best / size)
        self._fitted = values.real, lambdas
        return objective

    def residual(self) -> Array:
        return self.y - self._fitted[0] @ move(self._fitted[1], self.xp)

    def change_penalty(self, penalty: Penalty, strength: float) -> float:
        """Go over from a lambda of unit norm to another penalty. Returns the strength under which f stays as it is.

        Scale moves freely between lambda and W, and comes to rest where both penalties have the same slope in it.
        """
        self.penalty, degree = penalty, 2 if penalty.kind == "ridge" else 1
        if not (slope := degree * penalty(self.lambdas)) or not self._on_tensor:
            return strength
        scale = (2 * self._on_tensor / slope) ** (1 / degree)
        self.weights = self.weights / scale
        self.set_lambdas(self.lambdas * scale)
        return strength * scale**2


def _start(problem: Problem, columns: list[Candidates]) -> Start:
    """A real function needs negative frequencies too, and -1 differs from the constant in every bit. A sweep changes
    one bit at a time, so every other component starts with one quantized column at that frequency.
    """
    places = np.repeat(np.arange(len(columns)), [column.n_modes for column in columns])
    start = Start(problem, [columns[p] for p in places])
    quantized = [p for p, column in enumerate(columns) if column.is_quantized]
    for r, p in zip(range(1, len(start.weights), 2), cycle(quantized)):
        start.shift[places == p, :2, r] += -1, 1
    return start


def _search(sweeps: SharedSweeps, problem: Problem, max_iter: int | None, tol: float) -> float:
    """The best strength. Only with the scale of lambda held does one number measure the penalty on f."""
    if (penalty := sweeps.penalty) is None or penalty.kind == "unit_norm":
        return best_strength(sweeps, problem)
    sweeps.penalty = penalty._replace(kind="unit_norm")
    strength = best_strength(sweeps, problem)
    unwatched = replace(problem, checkpoint=problem.checkpoint.part("unit norm"), task=Task())
    descend(sweeps, unwatched, strength, max_iter, tol, lambda history: None)
    return sweeps.change_penalty(penalty, strength)


def shared_als(
    problem: Problem, alpha: float | None, max_iter: int | None, tol: float, penalty: Penalty | None = None
) -> SharedFit:
    """`problem.maps` holds each column's `Candidates`. With no penalty there is one candidate, and lambda is 1."""
    columns = cast(list[Candidates], problem.maps)
    start = _start(problem, columns)
    sweeps = SharedSweeps(problem, start, penalty)
    if problem.start:
        sweeps.go_on_from(problem.start["sweeps"])
    strength = chosen_strength(alpha, start, problem, lambda: _search(sweeps, problem, max_iter, tol))
    alpha = start.alpha(strength) if alpha is None else alpha

    def fit(history: History) -> SharedFit:
        if not sweeps.lambdas.any() and problem.y.any():
            reason = "Every lambda is 0, so the model is a constant. Lower beta or alpha."
            history = replace(history, converged=False, stop_reason=reason)
        weights, factors = to_numpy(sweeps.weights), to_numpy(sweeps.factors)
        state = {"strength": strength, "sweeps": sweeps.state()}
        return SharedFit(columns, alpha, sweeps.intercept, sweeps.lambdas, weights, factors, history, state)

    return descend(sweeps, problem, strength, max_iter, tol, fit)
