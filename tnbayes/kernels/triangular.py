"""Products of a tensor with a lower triangular matrix along each of its last axes. A vector stands for a diagonal."""

import math
from collections.abc import Sequence

from tnbayes.backend import Array
from tnbayes.backend.linalg import matmul


def times(matrix: Array, tensor: Array, axis: int) -> Array:
    """The product along one negative axis."""
    if matrix.ndim == 1:
        return tensor * matrix.reshape(-1, *[1] * (-axis - 1))
    if axis == -1:
        return matmul(tensor.reshape(-1, len(matrix)), matrix.T).reshape(tensor.shape)
    return matmul(matrix, tensor.reshape(-1, len(matrix), math.prod(tensor.shape[axis + 1 :]))).reshape(tensor.shape)


def transform(tensor: Array, matrices: Sequence[Array]) -> Array:
    for axis, matrix in enumerate(matrices, -len(matrices)):
        tensor = times(matrix, tensor, axis)
    return tensor


def colour(noise: Array, roots: Sequence[Array], mean: Array) -> Array:
    """`mean + transform(noise, roots)`, all in one precision. The noise is contiguous, and may be overwritten."""
    return mean + transform(noise, roots)
