"""Many CP functions at many rows."""

from typing import NamedTuple

from tnbayes.backend import Array, namespace


class Windows(NamedTuple):
    """A table's features without their zeros: function `first[n, p] + b` of column p is `values[n, p, b]`."""

    first: Array  # (n, P)
    values: Array  # (n, P, the largest width)
    widths: tuple[int, ...]


def evaluate_draws(windows: Windows, factors: Array, weights: Array) -> Array:
    """`sum_r weights[r, s] prod_p phi_p . factors[p, :, r, s]` for each row and draw s, as float64, (n, S)."""
    product = weights
    for p, width in enumerate(windows.widths):
        if width == factors.shape[1]:
            value = (windows.values[:, p] @ factors[p].reshape(width, -1)).reshape(-1, *weights.shape)
        else:
            value = sum(windows.values[:, p, b, None, None] * factors[p][windows.first[:, p] + b] for b in range(width))
        product = product * value
    return namespace(factors).sum(product, axis=1, dtype=float)
