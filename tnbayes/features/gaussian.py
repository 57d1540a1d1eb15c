"""Features whose inner product approximates the Gaussian (RBF) kernel."""

import math

import numpy as np

from tnbayes import checks
from tnbayes.backend import Array, namespace
from tnbayes.features.base import FeatureMap

_MARGIN = 3  # length scales between the training range and the box's walls, where every function is 0


class GaussianBasis(FeatureMap):
    """Sine waves on a box around the data, weighted so that `phi(u) . phi(v)` nears `exp(-(u - v)^2 / (2 l^2))`.

    This is the Hilbert-space approximation of Solin and Särkkä. It is within 1e-3 once `dim` is about 7 plus 1.2 times
    the column's range in length scales. The functions level off halfway to the walls.

    Args:
        dim: the local dimension d.
        length_scale: l, in standard deviations of the column.
    """

    def __init__(self, dim: int = 16, *, length_scale: float = 1.0) -> None:
        self.dim = dim
        self.length_scale = length_scale

    def basis(self, u: Array) -> Array:
        xp, scale, (low, high) = namespace(u), self.length_scale, self.box_
        frequency = xp.arange(1, self.dim_ + 1) * (math.pi / (high - low))
        density = math.sqrt(2 * math.pi) * scale * xp.exp(-0.5 * (scale * frequency) ** 2)
        position = xp.clip(u, low + _MARGIN * scale / 2, high - _MARGIN * scale / 2) - low
        return xp.sin(position[:, None] * frequency) * xp.sqrt(density * (2 / (high - low)))

    def prior_precisions(self, smoothness: np.ndarray) -> np.ndarray:
        return np.ones((len(smoothness), self.dim_, 1))

    def _learn(self, u: Array) -> None:
        margin = _MARGIN * checks.positive("length_scale", self.length_scale)
        self.box_ = float(u[0] - margin), float(u[-1] + margin)
        super()._learn(u)
