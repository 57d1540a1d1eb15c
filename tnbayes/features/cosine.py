"""Cosine features with a decaying spectrum."""

import math

import numpy as np

from tnbayes import checks
from tnbayes.backend import Array, move, namespace
from tnbayes.features.base import FeatureMap


class Cosine(FeatureMap):
    def __init__(self, dim=12, *, decay=1.0, amplitude=1.0, warp=0.5, margin=0.05) -> None:
        self.dim = dim
        self.decay = decay
        self.amplitude = amplitude
        self.warp = warp
        self.margin = margin

    def basis(self, u: Array) -> Array:
        xp = namespace(u)
        position = xp.interp(u, move(self.knots_, xp), move(self.positions_, xp))
        return xp.cos(position[:, None] * xp.arange(self.dim_)) * move(self.heights_, xp)

    def _learn(self, u: np.ndarray) -> None:
        self.dim_ = self.width_ = self._dim(2)
        self.constant_ = np.eye(self.dim_)[0]
        heights = np.arange(1.0, self.dim_) ** -self.decay
        self.heights_ = np.r_[1, heights * self.amplitude * math.sqrt(2 / (heights @ heights))]
        self.knots_ = knots = np.unique(u[np.linspace(0, len(u) - 1, 33).round().astype(int)])
        ranks = np.searchsorted(u, knots) + np.searchsorted(u, knots, "right")
        even, ranked = ((a - a[0]) / (a[-1] - a[0] or 1) for a in (knots, ranks))
        self.positions_ = math.pi * (self.margin + (1 - 2 * self.margin) * (even + self.warp * (ranked - even)))
