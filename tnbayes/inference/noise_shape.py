"""A chain's noise as prediction needs it."""

import math
from typing import NamedTuple, Self

import numpy as np

from tnbayes.backend import Array, move, namespace, to_numpy
from tnbayes.backend.linalg import group_sums
from tnbayes.backend.shards import each, total

_SIGNIFICANT = 3.5  # standard errors


class NoiseShape(NamedTuple):
    """A mixture of Gaussians, times a scale and plus a shift that may both depend on the bins of x."""

    weights: np.ndarray
    means: np.ndarray
    stds: np.ndarray
    log_scale: float
    mean_scale: float  # over the training rows
    mean_variance: float  # likewise
    log_factors: np.ndarray | None = None  # (P, bins), added to the log scale
    shifts: np.ndarray | None = None  # (P, bins)

    @property
    def mean(self) -> float:
        return float(self.weights @ self.means)

    @property
    def variance(self) -> float:
        return float(self.weights @ (self.stds**2 + self.means**2)) - self.mean**2

    def at(self, x: Array, bins: Array) -> tuple[Array, Array]:
        """The noise's mean and its scale at some rows, whose bins are (P, n)."""
        xp = namespace(x)

        def summed(table: np.ndarray | None) -> Array:
            return (
                xp.zeros(len(x)) if table is None else move(table, xp)[xp.arange(len(bins))[:, None], bins].sum(axis=0)
            )

        scale = xp.exp(self.log_scale + summed(self.log_factors))
        return scale * self.mean + summed(self.shifts), scale

    def scaled(self, unit: float) -> Self:
        """The same noise for a target that is `unit` times as large."""
        return self._replace(
            log_scale=self.log_scale + math.log(unit),
            mean_scale=self.mean_scale * unit,
            mean_variance=self.mean_variance * unit**2,
            shifts=None if self.shifts is None else self.shifts * unit,
        )

    def unbiased_by_bin(self, residual: Array, row_weights: Array, bins: Array) -> Self:
        """With a shift for each bin in which the training rows' residuals clearly differ from the noise's mean.

        One skew cannot serve everywhere: that of a rate, for instance, changes its direction at a half.
        """
        assert self.log_factors is not None
        shifts, residual = np.zeros(self.log_factors.shape), each(self._less_its_mean, residual, bins)
        for p in [*range(len(shifts))] * 2:
            sizes, sums, squares = to_numpy(total(_sums_by_bin, residual, row_weights, bins, p, shifts[p]))
            shift = np.where(np.abs(sums) > _SIGNIFICANT * np.sqrt(squares), sums / (sizes + 1e-300), 0)
            residual, shifts[p] = each(_shifted, residual, bins, p, shifts[p] - shift), shift
        shifts[0] += (sums - sizes * shift).sum() / sizes.sum()
        return self._replace(shifts=shifts)

    def _less_its_mean(self, residual: Array, bins: Array) -> Array:
        return residual - self.at(residual, bins)[0]


def _shifted(residual: Array, bins: Array, p: int, shift: np.ndarray) -> Array:
    return residual + move(shift, namespace(residual))[bins[p]]


def _sums_by_bin(residual: Array, row_weights: Array, bins: Array, p: int, shift: np.ndarray) -> Array:
    weighted = row_weights * _shifted(residual, bins, p, shift)
    return namespace(bins).stack(
        [group_sums(bins[p], term, len(shift)) for term in (row_weights, weighted, weighted**2)]
    )
