"""A feature map in a basis that is about orthogonal over a column's training values."""

import numpy as np

from tnbayes.backend import Array, move, namespace
from tnbayes.backend.arrays import order_statistics
from tnbayes.features.base import FeatureMap, LocalFeatureMap

_DAMPING = 0.4  # imagined rows in every direction: they bound the stretch of those that the real rows barely use
_LEVERAGE = 20  # the most that a row may have. Beyond it, an outlier's gradient can wreck the whole fit
_SQUARED_LENGTH = 2  # of the new features, on average: whatever d is, a step then moves a factor about as far
_SAMPLE = 2048  # evenly spaced quantiles
_TAIL = np.geomspace(1e-6, 4e-3, 32)
_RARE = np.r_[_TAIL, np.linspace(0, 1, 256), 1 - _TAIL]  # quantiles of the distinct values, which the sample may miss


class Whitened(FeatureMap):
    """Gram-Schmidt on the functions of a fitted map. Weights u of these are the weights `matrix @ u` of the source."""

    def __init__(self, source: FeatureMap, matrix: np.ndarray) -> None:
        self.source, self.matrix = source, matrix
        self.dim_, self.width_, self.constant_ = source.dim_, source.dim_, np.linalg.solve(matrix, source.constant_)

    def standardise(self, x: Array) -> Array:
        return self.source.standardise(x)

    def basis(self, u: Array) -> Array:
        return self.source._checked_basis(u) @ move(self.matrix, namespace(u))

    def coefficient_readout(self, k: int) -> tuple[np.ndarray, float]:
        vector, share = self.source.coefficient_readout(k)
        return vector @ self.matrix, share


def whitened(source: FeatureMap, x: Array) -> FeatureMap:
    """The map itself, if its functions are local or orthonormal already."""
    if isinstance(getattr(source, "source", source), LocalFeatureMap):
        return source
    sample = order_statistics(x, np.linspace(0, 1, n := min(len(x), _SAMPLE)))
    rare = order_statistics(namespace(x).unique(x), _RARE) if len(x) > n else sample[:0]
    phi, identity = source.transform(np.r_[sample, rare].astype(np.float64)), np.eye(source.dim_)
    weights = np.r_[np.full(n, 1 / n), np.zeros(len(rare))]
    if np.allclose(gram := (phi.T * weights) @ phi, identity):
        return source
    damping = _DAMPING / len(x) * np.trace(gram) * identity
    for _ in range(12):  # rows of high leverage count for more, until they have less
        matrix = np.linalg.inv(np.linalg.cholesky((phi.T * weights) @ phi + damping)).T
        leverages = ((phi @ matrix) ** 2).sum(axis=1)
        if leverages.max() < 1.2 * _LEVERAGE:
            break
        weights = np.where(leverages > _LEVERAGE, np.maximum(weights, 1 / len(x)) * leverages / _LEVERAGE, weights)
    return Whitened(source, matrix * (_SQUARED_LENGTH / leverages[:n].mean()) ** 0.5)
