"""The predictive distribution of a regression."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tnbayes.backend import Array, Seed, Stream, move, namespace, row_blocks, scipy_module


class Predictive:
    """One distribution per row, with the methods of a frozen `scipy.stats` distribution.

    Each is a mixture of M Gaussians: `weights`, `means` and `stds` are (n, M). Arguments broadcast against the
    rows, which are the last axis: `ppf([[0.1], [0.9]])` has shape (2, n). With T targets, (n, T) takes the place of n.
    """

    def __init__(self, weights: Array, means: Array, stds: Array, offset: Any = 0.0, scale: Any = 1.0) -> None:
        self.weights, self.means, self.stds = weights, means, stds
        self._offset, self._scale = offset, scale  # kept apart, so that no square is taken in extreme units

    def mean(self) -> Array:
        return self._offset + self._scale * _mix(self.means, self.weights)

    def std(self) -> Array:
        centred = self.means - _mix(self.means, self.weights)[..., None]
        return self._scale * _mix(centred * centred + self.stds * self.stds, self.weights) ** 0.5

    def var(self) -> Array:
        return self.std() ** 2

    def logpdf(self, y: Any) -> Array:
        return self._by_block(_logpdf, self._standard(y)) - namespace(self._scale).log(self._scale)

    def pdf(self, y: Any) -> Array:
        return namespace(self.means).exp(self.logpdf(y))

    def cdf(self, y: Any) -> Array:
        return self._by_block(_cdf, self._standard(y))

    def sf(self, y: Any) -> Array:
        return self._by_block(lambda y, weights, means, stds: _cdf(-y, weights, -means, stds), self._standard(y))

    def ppf(self, q: Any) -> Array:
        return self._offset + self._scale * self._by_block(_ppf, move(q, namespace(self.means), np.float64))

    def median(self) -> Array:
        return self.ppf(0.5)

    def interval(self, confidence: float) -> tuple[Array, Array]:
        """The central interval: (lower, upper)."""
        return self.ppf((1 - confidence) / 2), self.ppf((1 + confidence) / 2)

    def rvs(self, size: int | tuple[int, ...] | None = None, random_state: Seed = None) -> Array:
        """One draw per row. An integer `size` gives that many per row, (size, n); a tuple is the whole shape."""
        xp, rows, stream = namespace(self.means), self.means.shape[:-1], Stream.from_seed(random_state)
        shape = rows if size is None else size if isinstance(size, tuple) else (size, *rows)
        uniform, edges = stream.uniform(shape, xp), xp.cumsum(self.weights, axis=-1)
        first = xp.zeros(shape, dtype=np.intp) + self._places() * edges.shape[-1]
        chosen = sum((edges[..., m] < uniform for m in range(edges.shape[-1] - 1)), first)
        draws = self.means.ravel()[chosen] + self.stds.ravel()[chosen] * stream.at(step=1).normal(shape, xp)
        return self._offset + self._scale * draws

    def __repr__(self) -> str:
        return f"Predictive(rows={len(self.means)})"

    def _standard(self, y: Any) -> Array:
        return (move(y, namespace(self.means), np.float64) - self._offset) / self._scale

    def _places(self) -> Array:
        """The number of each distribution."""
        return namespace(self.means).arange(self.means[..., 0].size).reshape(self.means.shape[:-1])

    def _by_block(self, function: Callable[..., Array], values: Array) -> Array:
        xp, size = namespace(self.means), self.means.shape[-1]
        parts = [part.reshape(-1, size) for part in (self.weights, self.means, self.stds)]
        values, rows = xp.broadcast_arrays(values, self._places())
        flat, rows, out = values.ravel(), rows.ravel(), xp.empty(values.size)
        with np.errstate(all="ignore"):  # infinite arguments and vanishing tails are handled by their limits
            for block in row_blocks(values.size, 8 * size, xp):
                out[block] = function(flat[block], *(part[rows[block]] for part in parts))
        return out.reshape(values.shape)


def _mix(values: Array, weights: Array) -> Array:
    return (values * weights).sum(axis=-1)


def _logpdf(y: Array, weights: Array, means: Array, stds: Array) -> Array:
    xp = namespace(y)
    logs = xp.log(weights / stds) - 0.5 * ((y[:, None] - means) / stds) ** 2
    top = xp.maximum(logs.max(axis=1), -1e300)
    return top + xp.log(xp.exp(logs - top[:, None]).sum(axis=1)) - 0.5 * math.log(2 * math.pi)


def _cdf(y: Array, weights: Array, means: Array, stds: Array) -> Array:
    return _mix(scipy_module("special", namespace(y)).ndtr((y[:, None] - means) / stds), weights)


def _ppf(q: Array, weights: Array, means: Array, stds: Array) -> Array:
    """Newton's method on the probit scale, where a Gaussian is a straight line, kept within a bracket."""
    xp = namespace(q)
    ndtri, sign = scipy_module("special", xp).ndtri, xp.where(q > 0.5, -1.0, 1.0)  # lower tails keep their digits
    target, means = ndtri(xp.minimum(q, 1 - q)), means * sign[:, None]
    each = means + stds * target[:, None]
    low, high, y = each.min(axis=1), each.max(axis=1), _mix(each, weights)
    result, pending = xp.where(xp.isfinite(target), y, target), xp.flatnonzero(xp.isfinite(target) & (low < high))
    for _ in range(100):
        if not len(pending):
            break
        y, weight, mean, std = result[pending], weights[pending], means[pending], stds[pending]
        probit = ndtri(_cdf(y, weight, mean, std))
        miss = probit - target[pending]
        slope = _mix(xp.exp(0.5 * (probit[:, None] ** 2 - ((y[:, None] - mean) / std) ** 2)) / std, weight)
        low[pending], high[pending] = bracket = (
            xp.where(miss < 0, y, low[pending]),
            xp.where(miss < 0, high[pending], y),
        )
        newton = y - miss / slope
        is_inside = (
            (bracket[0] <= newton) & (newton <= bracket[1]) & (abs(newton - y) <= 0.9 * (bracket[1] - bracket[0]))
        )
        result[pending] = xp.where(is_inside, newton, (bracket[0] + bracket[1]) / 2)
        pending = pending[~(is_inside & (abs(miss) < 1e-5))]  # the step just taken squares that error
    return sign * result
