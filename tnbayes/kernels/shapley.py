"""The Shapley values of products of one function per column.

With factors g_p of mean m_p, a coalition is worth the product of its members' g and the others' m. Column p's Shapley
value is then `(g_p - m_p) int_0^1 prod_{q != p} (m_q + t (g_q - m_q)) dt` (Owen 1972). The products that leave one
column out are those of a prefix and a suffix, since a factor may be 0.
"""

import math
from functools import cache

import numpy as np

from tnbayes.backend import Array, namespace, row_blocks
from tnbayes.kernels.draws import Windows

NODES_AT_ONCE = 4


@cache
def quadrature(n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights on [0, 1].

    The integrand has degree P - 1, so P / 2 nodes are exact. It is also a sum of the coalitions' worths times Bernstein
    polynomials, for which n nodes err by about `exp(-2 n^2 / P)`: 4 sqrt(P) nodes leave only rounding.
    """
    count = min(n_columns / 2, 4 * math.sqrt(n_columns))
    nodes, weights = np.polynomial.legendre.leggauss(NODES_AT_ONCE * math.ceil(count / NODES_AT_ONCE))
    return (nodes + 1) / 2, weights / 2


def shapley_draws(windows: Windows, known: Array, factors: Array, means: Array, weights: Array) -> Array:
    """The Shapley values, (n, P, S), of the functions of `draws.evaluate_draws`, in float64.

    `means` is (P, R, S). Where `known`, (n, P), is false, the factor is its mean.
    """
    xp = namespace(factors)
    out = xp.empty((*known.shape, weights.shape[1]))
    for rows in row_blocks(len(out), 2 * means.size, xp):
        first, values = windows.first[rows], windows.values[rows]
        at_rows = [
            sum(values[:, p, b, None, None] * factors[p][first[:, p] + b] for b in range(width))
            for p, width in enumerate(windows.widths)
        ]
        out[rows] = shapley_products(at_rows, known[rows], means, weights)
    return out


def shapley_products(at_rows: list[Array], known: Array, means: Array, weights: Array) -> Array:
    """The same from each column's factors at the rows, (n, R, S). Of complex products, it takes the real part."""
    xp = namespace(means)
    deviations = [(own - means[p]) * known[:, p, None, None] for p, own in enumerate(at_rows)]
    integrals = xp.zeros((len(means), *deviations[0].shape), means.dtype)
    for node, node_weight in zip(*(part.tolist() for part in quadrature(len(means))), strict=True):
        mixed = [mean + node * deviation for mean, deviation in zip(means, deviations, strict=True)]
        prefixes, suffix = [node_weight * weights], 1
        for factor in mixed[:-1]:
            prefixes.append(prefixes[-1] * factor)
        for p in reversed(range(len(means))):
            integrals[p] += prefixes[p] * suffix
            suffix = suffix * mixed[p]
    return xp.stack([(deviation * integrals[p]).real.sum(axis=1) for p, deviation in enumerate(deviations)], axis=1)
