"""Any basis as piecewise polynomials, which is the form that the normal equations need."""

from collections.abc import Callable

import numpy as np

from tnbayes.backend import Array, move, namespace, row_blocks, to_numpy
from tnbayes.kernels.normal_equations import Pieces

_ORDER, _TOLERANCE, _MOST_POINTS = 8, 1e-10, 1024


def nodes(order: int) -> tuple[np.ndarray, np.ndarray]:
    """Chebyshev nodes in (-1, 1), and the matrix that turns values there into the coefficients of the powers."""
    t = np.cos(np.pi * (np.arange(order) + 0.5) / order)
    return t, np.linalg.inv(np.vander(t, increasing=True))


def at_points(first: Array, values: Array, interval: Array) -> Pieces:
    """One constant piece for each distinct value of a column. That is exact for every basis."""
    return Pieces(first, values[:, None], interval, namespace(interval).zeros(len(interval)))


def is_cheaper_at_points(n_points: int, n_rows: int, n_intervals: int, order: int, width: int) -> bool:
    """Whether `at_points` beats polynomials. A moment costs about R^2 a row, and (width^2 / 2 + 16) R^2 an interval."""
    per_interval = width**2 / 2 + 16
    polynomials = (2 * order - 1) * (n_rows + n_intervals * per_interval)
    return order == 1 or (n_points <= _MOST_POINTS and n_rows + n_points * per_interval < polynomials)


def interpolate(basis: Callable[[Array], Array], points: Array) -> Pieces:
    """Pieces that match a basis at sorted, distinct points. An interval that misses is cut in two.

    Intervals shrink to the points that they hold, so a jump in the basis ends up between two of them.
    """
    xp, (t_nodes, to_powers) = namespace(points), nodes(_ORDER)
    interval, t = xp.empty(len(points), dtype=np.intp), xp.zeros(len(points))
    pending = [(0, len(points))]
    pieces: list[np.ndarray] = []
    while pending:
        start, stop = pending.pop()
        inside, own_t = points[start:stop], t[start:stop]
        low, high = float(inside[0]), float(inside[-1])
        centre, half = (low + high) / 2, (high - low) / 2
        coefficients = to_powers @ basis(centre + half * t_nodes)
        own_t[...] = (inside - centre) / (half or 1)
        for check in (slice(None, None, len(inside) // 16 + 1), *row_blocks(len(inside), 64, xp)):
            exact = basis(inside[check])
            miss = xp.vander(own_t[check], _ORDER, increasing=True) @ move(coefficients, xp) - exact
            error, size = to_numpy(xp.stack([abs(miss).max(), abs(exact).max()]))
            # Large coefficients would cancel, in float32 above all.
            if half and (error > _TOLERANCE * size or np.abs(coefficients).sum(axis=0).max() > 16 * size):
                cut = start + min(max(int((inside < centre).sum()), 1), len(inside) - 1)
                pending += [(cut, stop), (start, cut)]
                break
        else:
            interval[start:stop] = len(pieces)
            pieces.append(coefficients)
    return Pieces(np.zeros(len(pieces), np.intp), np.array(pieces), interval, t)
