"""Several feature maps of one column, which share a weight tensor."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tnbayes.backend import Array, move, namespace, require_memory
from tnbayes.features.base import FeatureMap
from tnbayes.features.pieces import interpolate, nodes
from tnbayes.features.quantized import QuantizedFourier, quantized_modes

_MOST_POINTS = 2048  # a column with more distinct values is held as polynomials


class Nodes(NamedTuple):
    """The candidates at the points that stand for a column, and where its rows lie.

    Interval j has `order` Chebyshev nodes. The polynomial through any product of modes there matches it at the rows.
    """

    values: Array  # (J * order, K, Q, d)
    order: int
    interval: Array  # (N,)
    t: Array  # (N,), in [-1, 1]


class Candidates(FeatureMap):
    """K fitted maps of one column. It takes Q modes of the weight tensor; `dim_` and `constant_` are those of each."""

    def __init__(self, maps: Sequence[FeatureMap]) -> None:
        self.maps, first = maps, maps[0]
        self.is_quantized = isinstance(first, QuantizedFourier)
        dims = {getattr(feature_map, "dim", None) for feature_map in maps} - {None}
        if len(dims) > 1 or any(isinstance(m, QuantizedFourier) != self.is_quantized for m in maps):
            raise ValueError(
                f"The candidates {list(maps)} cannot share a weight tensor. Give all of them the same dim, and use "
                "QuantizedFourier for all or for none: Fourier is the one that mixes with other families."
            )
        if isinstance(first, QuantizedFourier):
            self.n_modes, self.dim_, self.constant_ = first.n_modes_, 2, np.array([1.0, 0.0])
        else:
            self.n_modes, self.dim_ = 1, max(feature_map.dim_ for feature_map in maps)
            self.constant_ = np.pad(first.constant_, (0, self.dim_ - first.dim_))
        self.width_ = self.dim_

    def transform(self, x: Array) -> Array:
        """(n,) to (n, K, Q, d). Maps with fewer functions than d are padded with zeros."""
        if self.is_quantized:
            return self.basis(self.maps[0].standardise(x))
        return self._stack([feature_map.transform(x) for feature_map in self.maps])

    def basis(self, u: Array) -> Array:
        if self.is_quantized:
            frequencies = move([feature_map.frequency_ for feature_map in self.maps], namespace(u))
            return quantized_modes(u[:, None] * frequencies, self.n_modes)
        return self._stack([feature_map._checked_basis(u) for feature_map in self.maps])

    def nodes(self, x: Array) -> Nodes:
        """The column's distinct values, unless it has many and fewer nodes will do."""
        xp = namespace(x)
        distinct, inverse = xp.unique(x, return_inverse=True)
        if len(distinct) > _MOST_POINTS:
            present = distinct[distinct == distinct]
            points, *others = (feature_map.standardise(present) for feature_map in self.maps)
            sample = points[len(points) // 2 :][: _MOST_POINTS // 2]  # shows quickly if the maps turn too fast
            if all((points == other).all() for other in others) and self._between(sample).values.shape[0] < len(sample):
                values, order, interval, t = self._between(points)
                if len(present) < len(distinct):  # NaN, which comes last, gets an interval of its own
                    values = xp.concatenate([values, self.basis(xp.full(order, np.nan))])
                    interval, t = xp.concatenate([interval, interval[-1:] + 1]), xp.concatenate([t, t[-1:]])
                return Nodes(values, order, interval[inverse], t[inverse])
        n_bytes = 48 * len(distinct) * len(self.maps) * self.n_modes * self.dim_
        require_memory(n_bytes, xp, f"The candidates at a column's {len(distinct)} values", "Round it, or use fewer.")
        return Nodes(self.transform(distinct), 1, inverse, xp.zeros(len(x)))

    def _between(self, points: Array) -> Nodes:
        """Nodes for sorted standardised values. Of quantized modes, the last turns as fast as any product of them."""
        _, pieces, interval, t = interpolate(lambda u: self.basis(u)[:, :, -1].reshape(len(u), -1), points)
        xp, (n_intervals, order, _) = namespace(points), pieces.shape
        ends = xp.searchsorted(interval, xp.arange(n_intervals + 1))
        low, high = points[ends[:-1], None], points[ends[1:] - 1, None]
        at = (low + high) / 2 + (high - low) / 2 * move(nodes(order)[0], xp)
        return Nodes(self.basis(at.ravel()), order, interval, t)

    def _stack(self, values: list[Array]) -> Array:
        stacked = namespace(*values).zeros((len(values[0]), len(values), 1, self.dim_))
        for k, own in enumerate(values):
            stacked[:, k, 0, : own.shape[1]] = own
        return stacked


class Aligned(FeatureMap):
    """A fitted map, rotated so that its first function is the constant 1 and the others grow rougher.

    Weight j then means much the same to every family. Without this, weights that make one candidate constant could
    make another 0, and a product over the columns would lose that candidate for good.
    """

    def __init__(self, source: FeatureMap) -> None:
        self.source, constant = source, source.constant_
        self.dim, self.dim_, self.width_ = getattr(source, "dim", None), source.dim_, source.dim_
        self.constant_, band = np.eye(self.dim_)[0], source.prior_precisions(np.array([0.25]))[0]
        precision = sum(np.diag(band[: self.dim_ - j, j], -j) for j in range(min(band.shape)))
        waves = np.linalg.eigh(precision)[1]
        waves *= np.where(0.9 ** np.arange(self.dim_) @ waves < 0, -1, 1)  # a sign that rounding cannot change
        rotation, triangle = np.linalg.qr(np.c_[constant, np.delete(waves, np.abs(constant @ waves).argmax(), axis=1)])
        self.rotation_ = rotation * np.sign(triangle.diagonal()) * np.linalg.norm(constant)

    def standardise(self, x: Array) -> Array:
        return self.source.standardise(x)

    def basis(self, u: Array) -> Array:
        values = self.source._checked_basis(u) @ move(self.rotation_, namespace(u))
        values[:, 0] = 1
        return values


def aligned(feature_map: FeatureMap) -> FeatureMap:
    """The map itself, if its first function is the constant 1 already."""
    if isinstance(feature_map, QuantizedFourier) or np.array_equal(feature_map.constant_, np.eye(feature_map.dim_)[0]):
        return feature_map
    return Aligned(feature_map)
