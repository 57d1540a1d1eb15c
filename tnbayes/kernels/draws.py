"""Many CP functions at many rows."""

from typing import NamedTuple

from tnbayes.backend import Array, namespace, row_blocks


class Windows(NamedTuple):
    """A table's features without their zeros: function `first[n, p] + b` of column p is `values[n, p, b]`."""

    first: Array  # (n, P)
    values: Array  # (n, P, the largest width)
    widths: tuple[int, ...]


def evaluate_draws(windows: Windows, factors: Array, weights: Array) -> Array:
    """`sum_r weights[r, s] prod_p phi_p . factors[p, :, r, s]` for each row and draw s, as float64, (n, S)."""
    xp = namespace(factors)
    out = xp.empty((len(windows.first), weights.shape[1]))
    for rows in row_blocks(len(out), 3 * weights.size, xp):
        first, values, product = windows.first[rows], windows.values[rows], weights
        for p, width in enumerate(windows.widths):
            if width == factors.shape[1]:
                value = (values[:, p] @ factors[p].reshape(width, -1)).reshape(-1, *weights.shape)
            else:
                value = sum(values[:, p, b, None, None] * factors[p][first[:, p] + b] for b in range(width))
            product = product * value
        out[rows] = product.sum(axis=1)
    return out
