"""Linear algebra that behaves alike on both devices."""

import numpy as np

from tnbayes.backend.arrays import Array, namespace, scipy_module


def cholesky(matrix: Array) -> Array | None:
    """The lower Cholesky factor, or None if the matrix is not positive definite. Synchronises once."""
    xp = namespace(matrix)
    try:
        if xp is np:
            return np.linalg.cholesky(matrix)
        import cupyx

        with cupyx.errstate(linalg="raise"):  # CuPy does not check by default
            return xp.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None


def solve_lower(lower: Array, right: Array) -> Array:
    """`lower^-1 @ right` for a lower triangular matrix."""
    return scipy_module("linalg", namespace(lower)).solve_triangular(lower, right, lower=True, check_finite=False)
