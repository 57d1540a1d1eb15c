"""Indicator features."""

import numpy as np

from tnbayes import checks
from tnbayes.backend import Array, move, namespace, to_numpy
from tnbayes.features.base import LocalFeatureMap


class Categorical(LocalFeatureMap):
    """One indicator for each distinct value of the column, in sorted order, and a last one for any other value, or NaN.

    A model whose columns are all categorical is a CP completion of the tensor that they index.

    Args:
        dim: the number of categories, if you want more than that to be an error.
        amplitude: if given, the constant 1 comes first, and the indicators have this height. A penalty on the weights
            then draws the categories towards each other, and not towards 0.
    """

    def __init__(self, dim: int | None = None, *, amplitude: float | None = None) -> None:
        self.dim = dim
        self.amplitude = amplitude

    def standardise(self, x: Array) -> Array:
        return x

    def places(self, u: Array) -> Array:
        """The number of each value's category; for any other value, the number of categories."""
        xp = namespace(u)
        categories, u = move(self.categories_, xp, self._precision), u.astype(self._precision)
        position = xp.searchsorted(categories[:-1], u)
        return xp.where(categories[position] == u, position, len(categories))

    def window(self, u: Array) -> tuple[Array, Array]:
        xp, places = namespace(u), self.places(u)
        if self.amplitude is None:
            return places, xp.ones((len(u), 1))
        numbers = xp.arange(-1, self.dim_ - 1)
        return 0 * places, (numbers < 0) + self.amplitude * (numbers == places[:, None])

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
        if self.amplitude is not None:
            checks.positive("amplitude", self.amplitude)
            self.dim_ = self.width_ = self.dim_ + 1
            self.constant_ = 1.0 * (np.arange(self.dim_) == 0)

    def _piece_shape(self) -> tuple[int, int, int]:
        return self.dim_, 1, self.width_
