"""The interface of a feature map."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from tnbayes import checks
from tnbayes.backend import Array, namespace, row_blocks


class FeatureMap(BaseEstimator):
    """`dim` functions of one column. To write your own, subclass this and define `basis`.

    A model fits one copy of the map to each column. The copy standardises its column, so units do not matter.
    """

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def basis(self, u: Array) -> Array:
        """The functions at standardised values `u`: (n,) to (n, dim), float64, on the device of `u`."""
        raise NotImplementedError(f"{type(self).__name__} must define basis(u).")

    def fit(self, x: Array) -> Self:
        """Learn the column's units."""
        self.dim_ = checks.integer(f"The dim of {type(self).__name__}", self.dim)
        self.offset_, self.scale_ = mean_and_scale(x)
        return self

    def standardise(self, x: Array) -> Array:
        """A column that was constant in training has an infinite scale: whatever it holds later maps to 0."""
        return (x - self.offset_) / self.scale_

    def transform(self, x: Array) -> Array:
        """The functions at values in the column's own units."""
        values = self.basis(self.standardise(x))
        if values.shape != (len(x), self.dim_):
            raise ValueError(f"{self!r}.basis must return shape {(len(x), self.dim_)}, got {values.shape}.")
        return values

    def coefficient_readout(self, k: int) -> tuple[np.ndarray, float]:
        """The vector that reads reported coefficient k off the weights, and that coefficient of the constant 1."""
        return np.eye(self.dim_)[k], 0.0


def mean_and_scale(x: Array) -> tuple[float, float]:
    """The mean and the standard deviation, which is given as infinite if the values differ by rounding at most."""
    low, high = float(x.min()), float(x.max())
    size = max(-low, high)
    if high - low <= 4 * np.finfo(np.float64).eps * size:
        return low, np.inf
    x = x / size  # squares of extreme values would overflow or vanish
    return float(x.mean()) * size, float(x.std()) * size


def evaluate(maps: Sequence[FeatureMap], x: Array, dtype: Any) -> Array:
    """All features of a table, (n, P) to (n, P, d). Maps shorter than the longest are padded with zeros."""
    xp, dim = namespace(x), max(feature_map.dim_ for feature_map in maps)
    features = xp.zeros((len(x), len(maps), dim), dtype=dtype)
    for rows in row_blocks(len(x), 4 * dim, xp):
        for p, feature_map in enumerate(maps):
            values = feature_map.transform(x[rows, p].astype(np.float64))
            if features.itemsize == 4:  # products of tiny values would be subnormal, which many CPUs compute slowly
                values = values * (xp.abs(values) > 1e-12)
            features[rows, p, : feature_map.dim_] = values
    return features
