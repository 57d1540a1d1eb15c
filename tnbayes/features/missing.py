"""A feature map for a column that has missing values."""

import numpy as np

from tnbayes.backend import Array, move, namespace, to_numpy
from tnbayes.backend.arrays import order_statistics
from tnbayes.features.base import FeatureMap, LocalFeatureMap
from tnbayes.kernels.normal_equations import Pieces

_SAMPLE = 2048  # evenly spaced quantiles
_LEAST_SHARE = 0.1  # of the mean's squared length, for the last function: a column may be constant but for its gaps


class WithMissing(LocalFeatureMap):
    """A fitted map and one more function, the last, which is 0 but at NaN. `present` are the values that it has seen.

    At NaN, the functions of a local map are 0. Those of any other are their means, so that a penalty on the weights
    draws the missing values towards the others.
    """

    def __init__(self, source: FeatureMap, present: np.ndarray) -> None:
        self.source, self.dim, self.dim_ = source, getattr(source, "dim", None), source.dim_ + 1
        self._present = float(present[0])
        if is_local := isinstance(source, LocalFeatureMap):
            self._at_missing = np.eye(source.width_)[-1]
        else:
            phi = source.transform(order_statistics(present, np.linspace(0, 1, _SAMPLE)))
            mean = phi.mean(axis=0)
            self._at_missing = np.r_[mean, max(phi.var(axis=0).sum(), _LEAST_SHARE * mean @ mean) ** 0.5]
        self.width_, self.constant_ = len(self._at_missing), np.r_[source.constant_, is_local]

    def standardise(self, x: Array) -> Array:
        return self.source.standardise(x)

    def window(self, u: Array) -> tuple[Array, Array]:
        xp, is_missing = namespace(u), u != u
        (first, own), values = self.source.window(xp.where(is_missing, 0, u)), xp.zeros((len(u), self.width_))
        values[:, : own.shape[1]] = own
        values = xp.where(is_missing[:, None], move(self._at_missing, xp), values)
        return xp.where(is_missing, self.dim_ - self.width_, first), values

    def pieces(self, x: Array) -> Pieces:
        xp, is_missing = namespace(x), x != x
        first, coefficients, interval, t = self.source.pieces(xp.where(is_missing, self._present, x))
        coefficients = np.pad(to_numpy(coefficients), ((0, 1), (0, 0), (0, self.width_ - self.source.width_)))
        width = coefficients.shape[2]
        coefficients[-1, 0] = self._at_missing[-width:]
        interval = xp.where(is_missing, len(first), interval)
        return Pieces(np.r_[to_numpy(first), self.dim_ - width], coefficients, interval, t)

    def prior_precisions(self, smoothness: np.ndarray) -> np.ndarray:
        bands = np.pad(self.source.prior_precisions(smoothness), ((0, 0), (0, 1), (0, 0)))
        bands[:, -1, 0] = 1
        return bands

    def coefficient_readout(self, k: int) -> tuple[np.ndarray, float]:
        if k == self.source.dim_:
            return super().coefficient_readout(k)
        vector, share = self.source.coefficient_readout(k)
        return np.r_[vector, 0], share
