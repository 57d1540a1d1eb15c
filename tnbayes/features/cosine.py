"""Cosine features with a decaying spectrum."""

import math
from typing import Self

import numpy as np

from tnbayes import checks
from tnbayes.backend import Array, move, namespace
from tnbayes.backend.arrays import order_statistics
from tnbayes.features.base import FeatureMap, centre_and_scale

_KNOTS = 33
_MARGIN = 0.05  # of the half turn, left free at each end, so that a function may slope at the edge of the data


class Cosine(FeatureMap):
    """`1` and `cos(k u) / k^decay` for k below `dim`, where u runs over half a turn as the column runs over its range.

    u is spaced halfway between evenly and by quantile, so a skewed column needs no transform. Just beyond the training
    range the functions level off. A column with few distinct values gets only as many functions.

    Args:
        dim: the local dimension d.
        decay: how much a penalty on the weights favours smooth functions. 1 is like a random walk, 2 a cubic spline.
        amplitude: the root of the cosines' summed mean squares. Below 1, it favours interactions of few columns.
    """

    def __init__(self, dim: int = 12, *, decay: float = 1.5, amplitude: float = 1.0) -> None:
        self.dim = dim
        self.decay = decay
        self.amplitude = amplitude

    def fit(self, x: Array) -> Self:
        xp, decay = namespace(x), checks.positive("decay", self.decay, or_zero=True)
        self.offset_, self.scale_ = centre_and_scale(x := xp.sort(x))
        u = super().standardise(x)
        self.dim_ = self.width_ = min(self._dim(2), 1 + int((u[1:] > u[:-1]).sum()))
        self.constant_, heights = np.eye(self.dim_)[0], np.arange(1.0, self.dim_) ** -decay
        size = math.sqrt(2 / (heights @ heights or 1)) * checks.positive("amplitude", self.amplitude)
        self.heights_ = np.r_[1, size * heights]

        quantiles = order_statistics(u, np.linspace(0, 1, _KNOTS))
        knots, place, counts = np.unique(quantiles, return_index=True, return_counts=True)
        even, ranked = ((a - a[0]) / (a[-1] - a[0] or 1) for a in (knots, place + counts / 2))
        reach = _MARGIN * (knots[-1] - knots[0] or 1)
        self.knots_ = np.r_[knots[0] - reach, knots, knots[-1] + reach]
        self.angles_ = math.pi * np.r_[0, _MARGIN + (0.5 - _MARGIN) * (even + ranked), 1]
        return self

    def standardise(self, x: Array) -> Array:
        xp = namespace(x)
        return xp.interp(super().standardise(x), move(self.knots_, xp), move(self.angles_, xp))

    def basis(self, u: Array) -> Array:
        xp = namespace(u)
        return xp.cos(u[:, None] * xp.arange(self.dim_)) * move(self.heights_, xp)
