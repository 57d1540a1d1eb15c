"""Indicator features."""

import numpy as np

from tnbayes.backend import Array, move, namespace, to_numpy
from tnbayes.features.base import LocalFeatureMap


class Categorical(LocalFeatureMap):
    """One indicator for each distinct value of the column, in sorted order, and a last one for any value not seen.

    A model whose columns are all categorical is a CP completion of the tensor that they index.

    Args:
        dim: the number of categories, if you want more than that to be an error.
    """

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim

    def standardise(self, x: Array) -> Array:
        return x

    def window(self, u: Array) -> tuple[Array, Array]:
        xp = namespace(u)
        categories, u = move(self.categories_, xp, self._precision), u.astype(self._precision)
        position = xp.searchsorted(categories[:-1], u)
        return xp.where(categories[position] == u, position, len(categories)), xp.ones((len(u), 1))

    def prior_precisions(self, smoothness: np.ndarray) -> np.ndarray:
        return np.ones((len(smoothness), self.dim_, 1))

    def _learn(self, u: Array) -> None:
        self.categories_ = to_numpy(namespace(u).unique(u))
        if self.dim is not None and len(self.categories_) > self._dim():
            raise ValueError(f"{self!r} met {len(self.categories_)} distinct values. Raise its dim, or leave it out.")
        # A code such as 0.1 must be the same category in float32 and in float64.
        with np.errstate(over="ignore"):
            is_distinct = np.all(np.diff(self.categories_.astype(np.float32)) > 0)
        self._precision = np.float32 if is_distinct and np.abs(self.categories_).max() < 2**24 else np.float64
        self.dim_, self.width_ = len(self.categories_) + 1, 1
        self.constant_ = np.ones(self.dim_)

    def _piece_shape(self) -> tuple[int, int, int]:
        return self.dim_, 1, 1
