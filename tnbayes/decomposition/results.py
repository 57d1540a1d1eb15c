"""What the solvers record, and what users get."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from tnbayes.backend import Array, move, namespace, to_numpy
from tnbayes.checkpoint import State, restored, stored
from tnbayes.decomposition.observations import Observations
from tnbayes.decomposition.settings import Settings
from tnbayes.decomposition.starts import Start
from tnbayes.fitting import History
from tnbayes.tensor import CPTensor

RUNNING, CONVERGED, UNSETTLED, STOPPED, DIVERGED, COLLAPSED = range(6)

DEGENERATE_GROWTH = 5.0  # orthogonal components that fit the data have a growth of 1, and positive ones less

type Watch = Callable[[Callable[[], list[Array]], np.ndarray], bool]
"""Called after each iteration with a way to get the factors, and the errors (NaN for an ended fit). True stops all."""


class Fits:
    """A solver's record of a batch of fits, for data of norm 1. All but the factors are on the host."""

    errors: np.ndarray  # the last ones
    objectives: np.ndarray  # what the solver minimised, by which starts are compared

    def __init__(self, factors: list[Array]) -> None:
        n = len(factors[0])
        self.factors, self.status, self.n_iter = list(factors), np.full(n, RUNNING), np.zeros(n, int)
        self._members: list[np.ndarray] = []
        self._errors: list[np.ndarray] = []

    def log(self, members: np.ndarray, errors: np.ndarray) -> None:
        """The errors of an iteration. Those of fits that have retired are ignored."""
        self._members.append(members)
        self._errors.append(errors)

    def retire(self, members: np.ndarray, status: np.ndarray, factors: list[Array], n_iter: int) -> np.ndarray:
        """Keep the factors of the members that have just ended. Returns their positions."""
        xp, ended = namespace(factors[0]), np.flatnonzero((self.status[members] == RUNNING) & (status != RUNNING))
        self.n_iter[members[ended]], self.status[members[ended]] = n_iter, status[ended]
        source, target = xp.asarray(ended), xp.asarray(members[ended])
        for kept, factor in zip(self.factors, factors, strict=True):
            kept[target] = factor[source]
        return ended

    def state(self) -> State:
        """What a checkpoint holds of a record that is still growing."""
        logs = np.concatenate(self._members), np.concatenate(self._errors)
        return {"factors": stored(self.factors), "tallies": stored([self.status, self.n_iter]), "logs": logs}

    def resume(self, state: State) -> None:
        self.factors = restored(state["factors"], namespace(*self.factors))
        self.status, self.n_iter = restored(state["tallies"], np)
        self.log(*state["logs"])

    def trace(self, fit: int) -> np.ndarray:
        """The error after each of a fit's iterations."""
        errors, starts = self._by_fit
        return np.append(errors[starts[fit] : starts[fit] + max(self.n_iter[fit] - 1, 0)], self.errors[fit])

    @cached_property
    def _by_fit(self) -> tuple[np.ndarray, np.ndarray]:
        members, errors = np.concatenate([[], *self._members]), np.concatenate([[], *self._errors])
        order = np.argsort(members, kind="stable")
        return errors[order], np.searchsorted(members[order], np.arange(len(self.status)))


class CPFit(CPTensor):
    """A fitted `CPTensor`.

    Attributes:
        errors: the relative error of the observed cells after each iteration.
        converged: whether `tol` was met.
        stop_reason: why the fit stopped; if something is amiss, what to change.
        n_iter: the number of iterations.
        growth: the components' squared norms, summed, over the data's. It is far above 1 if they cancel.
        degenerate: whether they do: the error then falls only as they grow without bound, and they mean nothing.
        unobserved: for each mode, the indices of the slices that are wholly missing.
        history: the first four, as the record that all of tnbayes's solvers keep.
    """

    history: History
    growth: float
    degenerate: bool
    unobserved: list[np.ndarray]

    @property
    def errors(self) -> list[float]:
        return self.history["error"].tolist()

    @property
    def converged(self) -> bool:
        return self.history.converged

    @property
    def stop_reason(self) -> str:
        return self.history.stop_reason

    @property
    def n_iter(self) -> int:
        return self.history.n_iter


class CPBatch(Sequence):
    """A sequence of `CPFit`s, each made when it is asked for from these arrays, whose first axis is the batch.

    Attributes:
        weights, factors: (B, rank), and (B, size, rank) for each mode.
        final_errors, converged, n_iter, growth, degenerate: (B,), on the host.
    """

    def __init__(self, data: Observations, settings: Settings, start: Start, fits: Fits, home: ModuleType) -> None:
        if (lost := fits.status == DIVERGED).any():
            if lost.all() or len(data) > 1:
                raise FloatingPointError("The fit overflowed. Use float64, a smaller learning_rate, or l2_reg.")
            fits.objectives = np.where(lost, np.inf, fits.objectives)  # other starts will do
            for factor in fits.factors:
                factor[data.xp.asarray(np.flatnonzero(lost))] = 0
        weights, factors, growth = present(data, settings, start, fits.factors)
        self.weights, self.factors = move(weights, home), [move(factor, home) for factor in factors]
        self.growth, self.n_iter, self._is_zero = to_numpy(growth), fits.n_iter, _exact_zeros(data, settings)
        self.final_errors, self._is_zero = fits.errors * ~self._is_zero, np.resize(self._is_zero, len(self.growth))
        if len(settings.free) > 1 and settings.n_iter_max:
            fits.status[(self.growth < 1e-24) & ~self._is_zero] = COLLAPSED
        self.converged = fits.status == CONVERGED
        # A matrix has a best fit at any rank, and an exact fit needs no better one.
        is_exact = (fits.errors < max(1e-6, 1e3 * np.finfo(data.dtype).eps)) & (not data.is_weighted)
        can_degenerate = len(settings.free) > 2 and settings.loss == "gaussian" and settings.n_iter_max > 0
        self.degenerate = (self.growth > DEGENERATE_GROWTH) & ~is_exact & ~self._is_zero & can_degenerate
        self.is_amiss = self.degenerate | (fits.status == COLLAPSED)
        self.is_amiss |= (fits.status == UNSETTLED) & bool(settings.tol and settings.n_iter_max)
        self.unobserved, self.objectives = start.unobserved, fits.objectives
        self._fits, self._n_iter_max = fits, settings.n_iter_max
        fits.factors = []

    def __len__(self) -> int:
        return len(self.growth)

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[fit] for fit in chosen]
        cp = CPFit((self.weights[chosen], [factor[chosen] for factor in self.factors]))
        errors = {"error": self._fits.trace(chosen) * ~self._is_zero[chosen]}
        cp.history = History(int(self.n_iter[chosen]), bool(self.converged[chosen]), self._reason(chosen), errors)
        cp.growth, cp.degenerate = float(self.growth[chosen]), bool(self.degenerate[chosen])
        cp.unobserved = [np.flatnonzero(slices[chosen % len(slices)]) for slices in self.unobserved]
        return cp

    def ranked(self) -> list[CPFit]:
        """The fits, from the lowest objective to the highest."""
        return [self[fit] for fit in np.argsort(self.objectives, kind="stable")]

    def __repr__(self) -> str:
        shape = tuple(factor.shape[1] for factor in self.factors)
        return (
            f"CPBatch({len(self)} fits, shape={shape}, rank={self.weights.shape[1]}, {self.converged.sum()} converged)"
        )

    def _reason(self, fit: int) -> str:
        reason = {
            UNSETTLED: f"The error had not settled after {self._n_iter_max} iterations. Raise n_iter_max or tol.",
            CONVERGED: f"The error settled after {self.n_iter[fit]} iterations.",
            STOPPED: "The callback stopped the fit.",
            COLLAPSED: "Every component is zero. Lower l1_reg or l2_reg, or lift constraints that the data defy.",
        }[self._fits.status[fit]]
        if self.degenerate[fit]:
            reason += (
                f" The fit is degenerate: its components have grown to {self.growth[fit]:.3g} times the data's sum of "
                "squares, and cancel or hide in missing cells. Lower the rank, or set non_negative or l2_reg."
            )
        return reason


def present(
    data: Observations, settings: Settings, start: Start, factors: list[Array]
) -> tuple[Array, list[Array], Array]:
    """The weights and factors of a batch of fits in the user's units, and the growth of each.

    Columns on the simplex are non-negative ones divided by their sums: the scale goes elsewhere, at no cost in fit.
    """
    xp, n, dtype, free = data.xp, len(factors[0]), data.dtype, settings.free
    norms = [xp.linalg.norm(factor, axis=1).astype(np.float64) for factor in factors]
    sizes, factors = math.prod(norms[1:], start=norms[0]), list(factors)
    units = (
        data.units * ~_exact_zeros(data, settings) / start.units[list(settings.fixed_modes), : len(data)].prod(axis=0)
    )
    weights = xp.asarray(np.resize(units, n))[:, None] * xp.ones_like(sizes)
    for mode in free:
        if mode in settings.simplex:
            norms[mode] = factors[mode].sum(axis=1, dtype=np.float64)
            factors[mode] = factors[mode] + ((norms[mode] == 0) / data.shape[mode])[:, None]
        weights = weights * norms[mode]
        factors[mode] = factors[mode] / (norms[mode] + (norms[mode] == 0))[:, None]
    scalable = [] if settings.normalize_factors else [mode for mode in free if mode not in settings.simplex]
    for mode in scalable:
        factors[mode] = factors[mode] * weights[:, None] ** (1 / len(scalable))
    weights = xp.ones_like(weights) if scalable else weights
    if settings.is_warm:
        for mode in settings.fixed_modes:  # to the bit
            factors[mode] = xp.tile(move(settings.init.factors[mode], xp), (n, 1, 1))
        weights = weights if free else xp.tile(move(settings.init.weights, xp), (n, 1))
    elif not settings.fixed_modes:  # the largest component comes first
        order = xp.argsort(-sizes, axis=1)
        weights = xp.take_along_axis(weights, order, axis=1)
        factors = [xp.take_along_axis(factor, order[:, None], axis=2) for factor in factors]
    weights = weights.astype(dtype if weights.dtype.kind == "c" else np.finfo(dtype).dtype)
    return weights, [factor.astype(dtype) for factor in factors], (sizes * sizes).sum(axis=1)


def _exact_zeros(data: Observations, settings: Settings) -> np.ndarray:
    """Whether each tensor is fitted by a model of zeros."""
    return data.is_zero & (settings.loss != "bernoulli" and settings.n_iter_max > 0 and len(settings.free) > 0)
