"""A feature map in a basis that is orthonormal over a column's training values."""

import numpy as np

from tnbayes.backend import Array, move, namespace
from tnbayes.backend.arrays import order_statistics
from tnbayes.features.base import FeatureMap, LocalFeatureMap

# Of the features' mean squared length. It caps the stretch of a direction that few rows use, and with it their values:
# at 1e-5, products over correlated, heavy-tailed columns overflow.
_DAMPING = 1e-3
_SAMPLE = 2048  # evenly spaced quantiles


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
    if isinstance(source, LocalFeatureMap):
        return source
    phi = source.transform(order_statistics(x, np.linspace(0, 1, min(len(x), _SAMPLE))).astype(np.float64))
    gram, identity = phi.T @ phi / len(phi), np.eye(source.dim_)
    if np.allclose(gram, identity):
        return source
    return Whitened(source, np.linalg.inv(np.linalg.cholesky(gram + _DAMPING * np.trace(gram) * identity)).T)
