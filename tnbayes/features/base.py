"""The interface of a feature map."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from tnbayes import checks
from tnbayes.backend import Array, move, namespace, row_blocks, to_numpy
from tnbayes.backend.arrays import order_statistics
from tnbayes.features.pieces import at_points, interpolate, is_cheaper_at_points
from tnbayes.kernels.draws import Windows
from tnbayes.kernels.normal_equations import Pieces


class FeatureMap(BaseEstimator):
    """`dim` functions of one column. To write your own, subclass this and define `basis`.

    A model fits one copy of the map to each column. The copy standardises its column, so units do not matter.

    Attributes:
        dim_: the number of functions.
        width_: how many neighbouring functions can be non-zero at once.
        constant_: the weights whose function is closest to 1.
    """

    def __init__(self, dim: int | None) -> None:
        self.dim = dim

    def basis(self, u: Array) -> Array:
        """The functions at standardised values `u`: (n,) to (n, dim), float64. Your own gets NumPy arrays."""
        raise NotImplementedError(f"{type(self).__name__} must define basis(u).")

    def fit(self, x: Array) -> Self:
        """Learn the column's units, and whatever else the map takes from its values."""
        x = namespace(x).sort(x)
        self.offset_, self.scale_ = centre_and_scale(x)
        self._learn(self.standardise(x))
        return self

    def standardise(self, x: Array) -> Array:
        """A column that was constant in training has an infinite scale: whatever it holds later maps to 0."""
        return (x - self.offset_) / self.scale_

    def transform(self, x: Array) -> Array:
        """The functions at values in the column's own units."""
        return self._checked_basis(self.standardise(x))

    def window(self, u: Array) -> tuple[Array, Array]:
        """At standardised values, the first function that may not be 0, (n,), and `width_` values from it on."""
        return namespace(u).zeros(len(u), dtype=np.intp), self._checked_basis(u)

    def pieces(self, x: Array) -> Pieces:
        """The map as piecewise polynomials that match it at the training values x, to 1e-10 of its largest value."""
        points, inverse = namespace(x).unique(self.standardise(x), return_inverse=True)
        if not is_cheaper_at_points(len(points), len(x), *self._piece_shape()):
            first, coefficients, interval, t = self._polynomials(points)
            if not is_cheaper_at_points(len(points), len(x), *coefficients.shape):
                return Pieces(first, coefficients, interval[inverse], t[inverse])
        first, values = self.window(points)
        return at_points(first, values[:, : self._piece_shape()[2]], inverse)

    def prior_precisions(self, smoothness: np.ndarray) -> np.ndarray:
        """The priors that a sampler chooses among, for each smoothness from 0 to 1: (H, d, reach).

        Entry `[h, i, j]` couples weights i and i + j. By default, function k has variance `max(k, 1)^(-6 smoothness)`.
        """
        return (np.maximum(np.arange(self.dim_), 1.0) ** (6 * smoothness[:, None]))[:, :, None]

    def coefficient_readout(self, k: int) -> tuple[np.ndarray, float]:
        """The vector that reads reported coefficient k off the weights, and that coefficient of the constant 1."""
        return 1.0 * (np.arange(self.dim_) == k), 0.0

    def _learn(self, u: Array) -> None:
        """Set the attributes, from the sorted standardised column."""
        self.dim_ = self.width_ = self._dim()
        phi = self._checked_basis(order_statistics(u, np.linspace(0, 1, min(len(u), 2048))))
        if not np.isfinite(phi).all() or not phi.any():
            raise ValueError(f"{self!r}.basis must return finite values that are not all 0.")
        gram = phi.T @ phi
        nearest = np.linalg.solve(gram + 1e-6 * np.trace(gram) * np.eye(self.dim_), phi.sum(axis=0))
        if np.mean(phi @ nearest) < 0.5:
            raise ValueError(f"{self!r} cannot come near a constant, which every factor starts from. Add one to it.")
        self.constant_ = np.eye(self.dim_)[0] if np.all(phi[:, 0] == 1) else nearest

    def _dim(self, minimum: int = 1) -> int:
        return checks.integer(f"The dim of {type(self).__name__}", getattr(self, "dim", None), minimum)

    def _piece_shape(self) -> tuple[int, int, int]:
        """The intervals and order that `_polynomials` is likely to have, and the width within the training range."""
        return self.dim_, 8, self.width_

    def _polynomials(self, points: Array) -> Pieces:
        return interpolate(self._checked_basis, points)

    def _checked_basis(self, u: Array) -> Array:
        is_built_in = self.basis.__module__.startswith("tnbayes.")
        values = self.basis(u) if is_built_in else move(self.basis(to_numpy(u)), namespace(u))
        if values.shape != (len(u), self.dim_):
            raise ValueError(f"{self!r}.basis must return shape {(len(u), self.dim_)}, got {values.shape}.")
        return values


class LocalFeatureMap(FeatureMap):
    """A map of which only a few neighbouring functions are non-zero at any value. Subclasses define `window`."""

    def basis(self, u: Array) -> Array:
        xp, (first, values) = namespace(u), self.window(u)
        dense = xp.zeros((len(u), self.dim_))
        dense[xp.arange(len(u))[:, None], first[:, None] + xp.arange(self.width_)] = values
        return dense


def centre_and_scale(x: Array) -> tuple[float, float]:
    """The mean and the standard deviation, which is given as infinite if the values differ by rounding at most.

    Where a fill value such as 1e20 drags the mean so far off that subtracting it would wipe out the others' digits,
    the centre is the median.
    """
    low, tenth, median, ninth, high = order_statistics(x, [0, 0.1, 0.5, 0.9, 1]).tolist()
    size = max(-low, high)
    if high - low <= 4 * np.finfo(np.float64).eps * size:
        return low, np.inf
    x = x / size  # squares of extreme values would overflow or vanish
    mean = float(x.mean())
    x -= mean  # CuPy's own `std` is a hundred times slower
    scale = float((x * x).mean()) ** 0.5 * size
    return median if abs(mean * size - median) > 1e4 * (ninth - tenth) > 0 else mean * size, scale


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


def windows(maps: Sequence[FeatureMap], x: Array) -> Windows:
    """The features of a table without their zeros."""
    xp, widths = namespace(x), tuple(feature_map.width_ for feature_map in maps)
    first, values = xp.empty(x.shape, dtype=np.intp), xp.zeros((*x.shape, max(widths)))
    for p, feature_map in enumerate(maps):
        first[:, p], values[:, p, : widths[p]] = feature_map.window(feature_map.standardise(x[:, p].astype(np.float64)))
    return Windows(first, values, widths)


def constant_weights(maps: Sequence[FeatureMap]) -> np.ndarray:
    """Each map's `constant_`, padded like `evaluate`: (P, d)."""
    dim = max(feature_map.dim_ for feature_map in maps)
    return np.array([np.pad(feature_map.constant_, (0, dim - feature_map.dim_)) for feature_map in maps])
