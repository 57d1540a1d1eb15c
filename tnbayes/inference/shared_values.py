"""The feature-learning model's function, at new rows."""

from collections.abc import Sequence

import numpy as np

from tnbayes.backend import Array, namespace, row_blocks
from tnbayes.features.candidates import Candidates
from tnbayes.kernels import form


def shared_values(columns: Sequence[Candidates], x: Array, lambdas: Array, weights: Array, factors: Array) -> Array:
    """`Re sum_k lambda_k <Phi_k(x), W>` for S draws of lambda (K, S), weights (R, S) and factors (modes, d, R, S)."""
    xp, (n_modes, dim, _, n_draws), first = namespace(x), factors.shape, 0
    features = xp.zeros((len(x), len(lambdas), n_modes, dim), dtype=factors.dtype)
    for p, column in enumerate(columns):
        features[:, :, first : first + column.n_modes, : column.dim_] = column.transform(x[:, p].astype(np.float64))
        first += column.n_modes
    kernel, mix = form("candidates", xp), (lambdas[:, None] * weights).reshape(-1, n_draws)
    out, factors = xp.empty((len(x), n_draws)), xp.ascontiguousarray(factors.reshape(n_modes, dim, -1))
    for rows in row_blocks(len(x), mix.size, xp):
        products = kernel.mode_products(features[rows].reshape(-1, n_modes, dim), factors)
        out[rows] = (products.real.reshape(-1, *mix.shape) * mix).sum(axis=1)
    return out
