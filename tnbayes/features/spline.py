"""B-spline features."""

import numpy as np
from scipy.interpolate import BSpline

from tnbayes import checks
from tnbayes.backend import Array, move, namespace, to_numpy
from tnbayes.features.base import LocalFeatureMap
from tnbayes.features.pieces import nodes
from tnbayes.kernels.normal_equations import Pieces

_SLOPE_REACH = 3  # beyond the training range, a function follows its last slope for about this many intervals
_RAMP_RATE = 3  # the ramps reach 1 at 0.57 training ranges from the edge


class Spline(LocalFeatureMap):
    """B-splines, on knots spaced halfway between evenly and by quantile.

    The first and the last function are ramps: 0 within the training range, and growing with the logarithm of the
    distance beyond it. Data say nothing of their weights, so a posterior's uncertainty grows with that distance.

    Args:
        dim: the local dimension d, ramps included. A column with few distinct values gets a knot at each, and fewer
            functions. None grows with the number of rows, as 3 N^(1/3) intervals, up to 128.
        degree: 1 for linear pieces, 2 for quadratic, 3 for cubic.
    """

    def __init__(self, dim: int | None = None, *, degree: int = 1) -> None:
        self.dim = dim
        self.degree = degree

    def window(self, u: Array) -> tuple[Array, Array]:
        xp, (low, high), order = namespace(u), self.knots_[[0, -1]].tolist(), self.width_ - 1
        inside = xp.clip(u, low, high)
        interval, t = self._locate(inside)
        coefficients = move(self.coefficients_, xp)[interval]
        values, slopes = coefficients[:, -1], 0.0
        for a in reversed(range(order - 1)):
            values, slopes = values * t[:, None] + coefficients[:, a], slopes * t[:, None] + values
        beyond, is_below = u - inside, u < low
        widths = move(np.diff(self.knots_), xp)[interval]
        values = values + slopes * (2 * _SLOPE_REACH * xp.tanh(beyond / widths / _SLOPE_REACH))[:, None]
        ramp = xp.log1p(abs(beyond) * (_RAMP_RATE / (high - low)))[:, None]
        below, above = xp.concatenate([ramp, values], axis=1), xp.concatenate([values, ramp], axis=1)
        return interval + 1 - is_below, xp.where(is_below[:, None], below, above)

    def pieces(self, x: Array) -> Pieces:
        """A warm start may bring values beyond the knots. Each of those gets a constant piece."""
        xp, u = namespace(x), self.standardise(x)
        if not (is_beyond := (u < float(self.knots_[0])) | (u > float(self.knots_[-1]))).any():
            return super().pieces(x)
        first, inner, interval, t = self._polynomials(u)
        points, places = xp.unique(u[is_beyond], return_inverse=True)
        (own_first, values), n_below = map(to_numpy, self.window(points)), int((points < float(self.knots_[0])).sum())
        outer = np.pad(values[:, None], ((0, 0), (0, inner.shape[1] - 1), (0, 0)))
        coefficients = np.insert(outer, [n_below] * len(inner), np.pad(inner, ((0, 0), (0, 0), (0, 1))), axis=0)
        interval += n_below
        interval[is_beyond] = places + len(inner) * (places >= n_below)
        return Pieces(np.insert(own_first, n_below, first), coefficients, interval, t * ~is_beyond)

    def prior_precisions(self, smoothness: np.ndarray) -> np.ndarray:
        """Penalties on first and second differences: wave k has variance `1 / (1 + a k^2 + b k^4)`, times a constant.

        As smoothness rises, a grows to 1 (a random walk), and then b grows until only straight lines are left.
        """
        n = self.dim_ - 2
        first, second = (np.diff(np.eye(n), k, axis=0) * (n / np.pi) ** k for k in (1, 2))
        a = 10 ** np.minimum(0, 8 * smoothness - 2)
        b = np.where(smoothness > 0.25, 10 ** (7.3 * smoothness - 5.8), 0)
        dense = np.eye(n) + np.multiply.outer(a, first.T @ first) + np.multiply.outer(b, second.T @ second)
        dense *= np.linalg.inv(dense).diagonal(axis1=1, axis2=2).mean(axis=1)[:, None, None]  # unit mean variance
        bands = np.zeros((len(smoothness), self.dim_, 3))
        bands[:, [0, -1], 0] = 1
        for j in range(min(3, n)):
            bands[:, 1 : n + 1 - j, j] = dense.diagonal(j, axis1=1, axis2=2)
        return bands

    def _learn(self, u: Array) -> None:
        degree = checks.integer("The degree of Spline", self.degree)
        n_intervals = min(128, round(3 * len(u) ** (1 / 3))) if self.dim is None else self._dim(degree + 3) - degree - 2
        xp = namespace(u)
        starts = xp.flatnonzero(xp.concatenate([xp.ones(1, dtype=bool), u[1:] != u[:-1]]))
        levels = u[starts]
        if len(levels) == 1:
            knots = np.array([-1.0, 1.0])
        elif len(levels) <= n_intervals + 1:
            knots = to_numpy(levels)
        else:
            # Tied values count once as a rank, so that no stretch of knots falls between two of them.
            ranks = xp.cumsum(xp.concatenate([starts[:1], xp.minimum(xp.diff(starts) * n_intervals, len(u))]))
            position = ranks / ranks[-1] + (levels - levels[0]) / (levels[-1] - levels[0])
            knots = np.unique(to_numpy(xp.interp(xp.linspace(0, 2, n_intervals + 1), position, levels)))
        self.knots_, n_intervals = knots, len(knots) - 1
        self.dim_, self.width_ = n_intervals + degree + 2, degree + 2
        self.constant_ = np.r_[0, np.ones(self.dim_ - 2), 0]

        widths, steps, (t, to_powers) = np.diff(knots), np.arange(1, degree + 1), nodes(degree + 1)
        extended = np.r_[knots[0] - widths[0] * steps[::-1], knots, knots[-1] + widths[-1] * steps]
        at = knots[:-1, None] + widths[:, None] * (t + 1) / 2
        values = BSpline.design_matrix(at.ravel(), extended, degree).data.reshape(n_intervals, degree + 1, -1)
        self.coefficients_ = to_powers @ values

    def _locate(self, u: Array) -> tuple[Array, Array]:
        xp = namespace(u)
        knots = move(self.knots_, xp)
        interval = xp.searchsorted(knots[1:-1], u, side="right")
        left = knots[interval]
        return interval, 2 * (u - left) / (knots[interval + 1] - left) - 1

    def _piece_shape(self) -> tuple[int, int, int]:
        return self.coefficients_.shape

    def _polynomials(self, points: Array) -> Pieces:
        return Pieces(np.arange(1, len(self.knots_)), self.coefficients_, *self._locate(points))
