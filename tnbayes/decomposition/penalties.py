"""Penalties, and the update of a mode whose rows a constraint ties together.

A CP model can move scale from one mode to another, which would let it dodge a penalty on one mode. So smoothness and
L1 are laid on each component's column of unit length u, in proportion to the component's norm w. For data of norm 1,

    objective = squared error + sum_r (smoothness w^2 |diff(u)|^2 + 2 l1_reg w |u|_1 / sqrt(size)) + l2_reg |F|^2.
"""

import math
from typing import Any

import numpy as np

from tnbayes.backend import Array, namespace
from tnbayes.decomposition.observations import Observations
from tnbayes.decomposition.settings import Settings
from tnbayes.kernels import form_for
from tnbayes.kernels.factor_update import TINY, Update, commit, damping, normal_equations, soft_threshold


class Penalties:
    """The penalties of a batch of fits. They read the `factors` and `grams` that the sweep updates in place.

    Attributes:
        shrink: a further penalty `shrink w^2`, (fits, 1) or 0.
        lasso_share: the share of the L1 penalty that is in force.
    """

    def __init__(self, settings: Settings, ridges: Array, factors: list[Array], grams: Array) -> None:
        self._settings, self._ridges, self._factors, self._xp = settings, ridges, factors, namespace(grams)
        self._squares = self._xp.diagonal(grams, axis1=2, axis2=3).real
        self._smooth = {mode: strength for mode, strength in enumerate(settings.smoothness) if strength}
        self._lasso = {m: l1 / math.sqrt(factors[m].shape[1]) for m, l1 in enumerate(settings.l1_reg) if l1}
        self.are_lasting = bool(self._smooth or self._lasso or any(settings.l2_reg))
        self.shrink: Any = 0
        self.lasso_share = 1.0

    def prepare(self, state: Update) -> Array:
        """Set the ridge and lasso terms of an update. Returns the squared norm of each component in the other modes."""
        mode, squares = state.mode, self._squares
        others = math.prod(square for other, square in enumerate(squares) if other != mode)
        quadratic, linear = self._shape_terms(self._factors, squares, mode)
        state.ridge[...] = others * (quadratic + self.shrink) + self._ridges[mode]
        if self._lasso:  # the column's norm is bounded above by the parabola that touches it at the present column
            root = self._xp.sqrt(others)
            state.ridge[...] += root * linear / self._xp.sqrt(squares[mode] + TINY)
            state.lasso[...] = root * (self.lasso_share * self._lasso.get(mode, 0))
        return others

    def total(self) -> Array:
        """The lasting penalties of each fit, in float64."""
        xp = self._xp
        squares = [(xp.abs(factor).astype(np.float64) ** 2).sum(axis=1) for factor in self._factors]
        real = [factor.real.astype(np.float64) for factor in self._factors] if self._smooth or self._lasso else []
        quadratic, linear = self._shape_terms(real, squares, None)
        ridge = sum(ridge * square for ridge, square in zip(self._ridges, squares, strict=True))
        return (math.prod(squares) * quadratic + 2 * xp.sqrt(math.prod(squares)) * linear + ridge).sum(axis=1)

    def _shape_terms(self, factors: list[Array], squares: Any, skip: int | None) -> tuple[Any, Any]:
        """What multiplies each component's `w^2` and `2 w`, from the modes other than `skip`."""
        xp = self._xp
        quadratic = sum(
            strength * (xp.diff(factors[mode], axis=1) ** 2).sum(axis=1) / (squares[mode] + TINY)
            for mode, strength in self._smooth.items()
            if mode != skip
        )
        linear = sum(
            self.lasso_share * strength * xp.abs(factors[mode]).sum(axis=1) / xp.sqrt(squares[mode] + TINY)
            for mode, strength in self._lasso.items()
            if mode != skip
        )
        return quadratic, linear


class WarmUp:
    """The first sweeps from a start that may be poor.

    Rows with few observed cells would overfit and never recover, so a shrinkage in proportion to the scarcity of the
    data fades out. L1 would kill components for good, so it fades in.

    Attributes:
        lengths: in sweeps, for each tensor.
    """

    SHRINK, FADE, LEAST_SHRINK, LASSO_SWEEPS = 3.0, 0.9, 0.02, 20

    def __init__(self, data: Observations, settings: Settings) -> None:
        self._xp, longest = data.xp, 0 if settings.is_warm else settings.n_iter_max // 2
        self._shrink = np.maximum(self.SHRINK * data.scarcity(settings.rank), self.LEAST_SHRINK)
        self._n_shrunk = np.minimum(np.ceil(np.log(self.LEAST_SHRINK / self._shrink) / math.log(self.FADE)), longest)
        self._most_shrunk = int(self._n_shrunk.max())
        self._n_ramped = min(self.LASSO_SWEEPS * any(settings.l1_reg), longest)
        self.lengths = np.maximum(self._n_shrunk, self._n_ramped)

    def at(self, sweep: int, members: np.ndarray) -> tuple[Array | None, float]:
        """The `shrink` and `lasso_share` of `Penalties`, for some fits in a sweep that counts from 1."""
        lasso_share = (sweep - 1) / self._n_ramped if sweep <= self._n_ramped else 1.0
        if sweep > self._most_shrunk:
            return None, lasso_share
        shrink = self._shrink * self.FADE ** (sweep - 1) * (sweep <= self._n_shrunk)
        return self._xp.asarray(shrink[members % len(shrink), None]), lasso_share


def update_by_column(state: Update, right: Array, rows: Array | None, others: Array, settings: Settings) -> None:
    """The update of a smooth or unimodal mode: accelerated proximal gradient steps on each column in turn.

    Without smoothness, one step is exact.
    """
    xp, (n, size, rank), strength = namespace(right), right.shape, settings.smoothness[state.mode]
    matrix, right = normal_equations(state, right, rows)
    factor = state.factor
    unimodal = form_for("unimodal", right).unimodal if state.mode in settings.unimodal else None
    # The steps' condition number is about 1 + 4 smoothness, and smoothing reaches one row further with each.
    n_steps = min(1 + math.ceil(3 * math.sqrt(4 * strength)), 4 * size)
    for r in range(rank):
        start, own, rough = factor[..., r].copy(), matrix[:, :, r, r], strength * others[:, r, None]
        slope = right[..., r] - (factor * matrix[..., r]).sum(axis=2) - state.ridge[:, r, None] * start
        own = own + state.ridge[:, r, None]
        curvature = own + 4 * rough + damping(right.dtype, rank) * own.max(axis=1, keepdims=True) + TINY
        column = point = start
        for step in range(n_steps):
            move = slope - own * (point - start)
            if strength:
                tension = rough * (point[:, 1:] - point[:, :-1])
                move[:, :-1] += tension
                move[:, 1:] -= tension
            free, last = point + move / curvature, column
            if unimodal:
                column = unimodal(free, xp.broadcast_to(curvature, (n, size)), state.lasso[:, r], state.non_negative)
            else:
                column = soft_threshold(free, state.lasso[:, r, None] / curvature, state.non_negative)
            point = column + step / (step + 3) * (column - last)
        factor[..., r] = column
    commit(state, matrix, right)
