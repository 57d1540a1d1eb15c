"""The solve of `tnbayes.kernels.banded`, for the dense normal equations of a factor of shape (d, R)."""

from typing import Any

import numpy as np

from tnbayes.backend import Array, namespace
from tnbayes.kernels import form


def as_band(matrix: Array, right: Array, dtype: Any) -> tuple[Array, Array]:
    """A system of size n as a band of one block. `dtype` is the precision that its sums were made in."""
    xp, n = namespace(matrix), len(matrix)
    size = n + -n % form("normal_equations", xp).row_padding(np.float64)
    band = xp.zeros((1, size, 1, size), dtype=dtype)
    band[0, :n, 0, :n] = matrix
    return band, right[None]


def factorise(band: Array, right: Array, priors: Array, present: Array) -> tuple[Array, Array, Array]:
    """The priors are diagonal: (H, R, d, 1)."""
    n_priors, rank, dim, _ = priors.shape
    flat = priors.transpose(0, 2, 1, 3).reshape(n_priors, dim * rank, 1, 1)
    root, half, evidence = form("banded", namespace(band)).factorise(band, right, flat, present.reshape(1, -1))
    return root, half.reshape(n_priors, dim, rank), evidence


def substitute(root: Array, half: Array) -> Array:
    return form("banded", namespace(root)).substitute(root, half.reshape(1, -1)).reshape(half.shape)
