"""The regularised symmetric solve, for matrices stored as in `tnbayes.kernels.normal_equations`.

With `A + prior = U^T U` and `half = U^-T (right - prior present)`, the solution is `U^-1 half`, and a draw from the
Gaussian with that precision is `U^-1 (half + white noise)`.
"""

import numpy as np

from tnbayes.backend import Array, namespace
from tnbayes.backend.linalg import solve_lower


def jitter(dtype: np.dtype) -> float:
    """The share by which the diagonal is raised, so that rounding in the sums cannot make it indefinite."""
    return 2e-6 if dtype == np.float32 else 1e-13


def factorise(band: Array, right: Array, priors: Array, present: Array = None) -> tuple[Array, Array, Array]:
    """U, half, and the log of the integral of `exp(right . w - w . A w / 2 - W . prior W / 2)`, for each of H priors.

    W is `present + w`, of shape (d, R). So the solution is a change, which the jitter can shorten but not bias.
    `priors[h, r, i, j]`, of shape (H, R, d, at most the band's width), couples `W[i, r]` with `W[i + j, r]`. The band
    may have more components than R; they are ignored. The results are float64, and U is only for `substitute`.
    """
    xp, (n_priors, rank, dim, reach), width = namespace(band), priors.shape, band.shape[2]
    blocks = xp.stack([band[:, :rank, :, :rank].astype(np.float64)] * n_priors)
    blocks[:, :, :, 0] *= 1 + jitter(band.dtype) * xp.eye(rank)
    blocks[:, :, :, :reach] += priors.transpose(0, 2, 1, 3)[..., None] * xp.eye(rank)[:, None]
    if width == 1:  # d separate systems
        matrix = blocks[:, :, :, 0]
    else:
        dense, i = xp.zeros((n_priors, dim, dim, rank, rank)), xp.arange(dim)
        for j in range(min(width, dim)):
            dense[:, i[: dim - j], i[j:]] = dense[:, i[j:], i[: dim - j]] = blocks[:, : dim - j, :, j]
        matrix = dense.transpose(0, 1, 3, 2, 4).reshape(n_priors, 1, dim * rank, dim * rank)
    lower = xp.linalg.cholesky(matrix)
    present, priors = xp.zeros((dim, rank)) if present is None else present, priors.transpose(3, 0, 2, 1)
    pull = priors[0] * present
    for j in range(1, min(reach, dim)):
        pull[:, :-j] += priors[j, :, :-j] * present[j:]
        pull[:, j:] += priors[j, :, :-j] * present[:-j]
    half = solve_lower(lower, (right[:, :rank] - pull).reshape(*lower.shape[:3], 1)).reshape(n_priors, dim, rank)
    log_det = xp.log(xp.diagonal(lower, axis1=2, axis2=3)).sum(axis=(1, 2))
    return lower, half, 0.5 * (half * half - pull * present).sum(axis=(1, 2)) - log_det


def substitute(root: Array, half: Array) -> Array:
    """`U^-1 half`, (d, R), for one U of `factorise`."""
    return solve_lower(root, half.reshape(*root.shape[:2], 1), transposed=True).reshape(half.shape)
