"""The functional ANOVA of a CP function: its terms of one and two columns, and Sobol's shares of its variance."""

from collections.abc import Iterator

import numpy as np

from tnbayes.backend import row_blocks
from tnbayes.explanations.function import Function


def main_effect(f: Function, p: int, x: np.ndarray) -> Iterator[np.ndarray]:
    """`E[f | x_p] - E f` at the values x, in blocks of (n, S)."""
    held = f.held([p])
    for rows in row_blocks(len(x), held.size, np):
        yield np.einsum("nrs,rs->ns", f.deviations(p, x[rows]), held).real + f.shift(p, x[rows])


def interaction(f: Function, p: int, q: int, x_p: np.ndarray, x_q: np.ndarray) -> Iterator[np.ndarray]:
    """`E[f | x_p, x_q]` less `E f` and both main effects, on a grid, in blocks of (n_p, n_q, S)."""
    right = np.ascontiguousarray((f.deviations(q, x_q) * f.held([p, q])).T)
    for rows in row_blocks(len(x_p), f.n_draws * max(len(x_q), len(f.weights)), np):
        left = np.ascontiguousarray(f.deviations(p, x_p[rows]).transpose(2, 0, 1))
        yield (left @ right).real.transpose(1, 2, 0)


def sobol(f: Function, draws: slice) -> np.ndarray:
    """The main and the total index of each column, (2, P, S). They are 0 for a constant function.

    A variance is a quadratic form in the components' weights, whose matrix is a Hadamard product over the columns.
    Each is built up from the factors' covariances: as a difference of second moments, a small one would be lost.
    """
    n_columns, weights = len(f.marginals), f.weights[:, draws].T
    means, covariances = [], []
    main, of_shift = np.empty((2, n_columns, len(weights)))
    for p, (points, probabilities) in enumerate(f.marginals):
        deviations = np.ascontiguousarray(f.deviations(p, points, draws).T)
        curve = (np.ascontiguousarray(f.held([p], draws).T)[:, None] @ deviations)[:, 0].real
        main[p] = (curve + np.transpose(f.shift(p, points, draws))) ** 2 @ probabilities
        of_shift[p] = main[p] - curve**2 @ probabilities
        # Factors of unit size keep the squares of long products within range.
        mean = f.means[p, :, draws].T
        size = np.sqrt(np.abs(mean) ** 2 + np.abs(deviations) ** 2 @ probabilities)
        weights, size = weights * size, np.where(size > 0, size, 1)
        deviations = _with_conjugate(deviations / size[:, :, None])
        means.append(_with_conjugate(mean / size))
        covariances.append((deviations * probabilities) @ deviations.mT)
    weights = np.tile(weights / 2, 2) if np.iscomplexobj(f.means) else weights
    squares = weights[:, :, None] * weights[:, None]

    # Over the columns so far: the components' covariance, and the product of their means.
    covariance, constant, prefixes = np.zeros(1), squares, []
    for mean, own in zip(means, covariances, strict=True):
        prefixes.append((covariance + constant) * own)
        outer = mean[:, :, None] * mean[:, None]
        covariance, constant = covariance * outer + prefixes[-1], constant * outer
    total, suffix = of_shift.copy(), np.ones(1)
    for p in reversed(range(n_columns)):
        total[p] += (prefixes[p] * suffix).real.sum(axis=(1, 2))
        suffix = suffix * (covariances[p] + means[p][:, :, None] * means[p][:, None])
    variance = covariance.real.sum(axis=(1, 2)) + of_shift.sum(axis=0)
    return np.clip(np.array([main, total]) / np.where(variance > 0, variance, np.inf), 0, 1)


def _with_conjugate(a: np.ndarray) -> np.ndarray:
    """A complex component's real part is half the sum of two components."""
    return np.concatenate([a, a.conj()], axis=1) if np.iscomplexobj(a) else a
