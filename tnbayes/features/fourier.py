"""Fourier features."""

import math

import numpy as np

from tnbayes import checks
from tnbayes.backend import Array, namespace
from tnbayes.features.base import FeatureMap


class Fourier(FeatureMap):
    """The first `dim` of `1, sqrt(2) sin(a), sqrt(2) cos(a), sqrt(2) sin(2a), ...`, where a turns once a period.

    Args:
        dim: the local dimension d.
        period: the period in the column's own units, such as 24 for hours.
        relative_period: the period in multiples of the column's training range. With neither, it is 2.
    """

    def __init__(self, dim: int = 16, *, period: float | None = None, relative_period: float | None = None) -> None:
        self.dim = dim
        self.period = period
        self.relative_period = relative_period

    def basis(self, u: Array) -> Array:
        xp = namespace(u)
        k = xp.arange(self.dim_)
        waves = xp.cos((u * self.frequency_)[:, None] * ((k + 1) // 2) - (k % 2) * (math.pi / 2))
        return waves * xp.where(k == 0, 1, math.sqrt(2))

    def prior_precisions(self, smoothness: np.ndarray) -> np.ndarray:
        return super().prior_precisions(smoothness)[:, (np.arange(self.dim_) + 1) // 2]

    def _learn(self, u: Array) -> None:
        if self.period is None:
            relative = 2.0 if self.relative_period is None else checks.positive("relative_period", self.relative_period)
            self.frequency_ = 2 * math.pi / relative / float(u[-1] - u[0] or 1)
        elif self.relative_period is None:
            self.frequency_ = 2 * math.pi / checks.positive("period", self.period) * (self.scale_ if u.any() else 1)
        else:
            raise ValueError("Give Fourier a period or a relative_period, not both.")
        super()._learn(u)
