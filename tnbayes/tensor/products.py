"""Unfoldings and products of dense tensors. Unfoldings are row-major: the last remaining mode varies fastest."""

import math
from collections.abc import Sequence
from functools import reduce

from tnbayes import checks
from tnbayes.backend import Array, as_array, as_float, namespace, require_memory
from tnbayes.backend.linalg import matmul


def unfold(tensor: Array, mode: int) -> Array:
    """The matrix whose row i is slice i of the tensor along `mode`."""
    tensor = as_array(tensor)
    mode = checks.mode(mode, tensor.ndim)
    return tensor.transpose(mode, *range(mode), *range(mode + 1, tensor.ndim)).reshape(tensor.shape[mode], -1)


def fold(unfolded_tensor: Array, mode: int, shape: Sequence[int]) -> Array:
    """The inverse of `unfold`."""
    matrix, mode = as_array(unfolded_tensor), checks.mode(mode, len(shape))
    if matrix.shape[0] != shape[mode] or matrix.size != math.prod(shape):
        raise ValueError(f"unfolded_tensor of shape {matrix.shape} is no mode-{mode} unfolding of shape {shape}.")
    stacked = matrix.reshape(shape[mode], *shape[:mode], *shape[mode + 1 :])
    return stacked.transpose(*range(1, mode + 1), 0, *range(mode + 1, len(shape)))


def mode_dot(tensor: Array, matrix_or_vector: Array, mode: int, transpose: bool = False) -> Array:
    """The mode-n product with a matrix (new size, old size), or with a vector, which removes the mode.

    `transpose` uses the matrix's conjugate transpose.
    """
    tensor = as_float("tensor", tensor)
    mode = checks.mode(mode, tensor.ndim)
    operand = mode_operand(matrix_or_vector, mode, tensor.shape[mode], transpose)
    if tensor.flags.f_contiguous and not tensor.flags.c_contiguous:
        return mode_dot(tensor.T, operand, tensor.ndim - 1 - mode).T
    before, size, after = tensor.shape[:mode], tensor.shape[mode], tensor.shape[mode + 1 :]
    n_before, n_after = math.prod(before), math.prod(after)
    # Both products read the tensor in its own layout, with no unfolding copy.
    matrix = operand if operand.ndim == 2 else operand[None]
    if n_after == 1:
        product = matmul(tensor.reshape(n_before, size), matrix.T)
    else:
        product = matmul(matrix, tensor.reshape(n_before, size, n_after))
    return product.reshape((*before, *operand.shape[:-1], *after))


def mode_operand(matrix_or_vector: Array, mode: int, size: int, transpose: bool = False) -> Array:
    """The matrix or vector of a mode-n product, checked against the size of its mode."""
    operand = as_float("matrix_or_vector", matrix_or_vector)
    if transpose and operand.ndim == 2:
        operand = operand.conj().T
    if operand.ndim not in (1, 2) or operand.shape[-1] != size:
        raise ValueError(
            f"Mode {mode} has size {size}, so it needs a vector of that length or a matrix with that many "
            f"{'rows' if transpose else 'columns'}; got shape {as_array(matrix_or_vector).shape}."
        )
    return operand


def multi_mode_dot(
    tensor: Array,
    matrix_or_vec_list: Sequence[Array],
    modes: Sequence[int] | None = None,
    skip: int | None = None,
    transpose: bool = False,
) -> Array:
    """Mode-n products along several modes (by default the first ones), leaving out list item `skip`."""
    tensor = as_float("tensor", tensor)
    modes = [checks.mode(mode, tensor.ndim) for mode in (range(len(matrix_or_vec_list)) if modes is None else modes)]
    if len(modes) != len(matrix_or_vec_list) or len(set(modes)) != len(modes):
        raise ValueError(f"modes must name a different mode for each of the {len(matrix_or_vec_list)} operands.")
    operands = {
        mode: mode_operand(operand, mode, tensor.shape[mode], transpose)
        for index, (mode, operand) in enumerate(zip(modes, matrix_or_vec_list, strict=True))
        if skip is None or index != checks.mode(skip, len(modes))
    }
    # Swapping two neighbours shows that the cheapest order is by 1 / old size - 1 / new size: no search is needed.
    order = sorted(operands, key=lambda mode: (1 - tensor.shape[mode] ** 2 / operands[mode].size) / tensor.shape[mode])
    remaining = list(range(tensor.ndim))
    for mode in order:
        tensor = mode_dot(tensor, operands[mode], remaining.index(mode))
        if operands[mode].ndim == 1:
            remaining.remove(mode)
    return tensor


def khatri_rao(matrices: Sequence[Array], weights: Array | None = None, skip_matrix: int | None = None) -> Array:
    """The column-wise Kronecker product, the first matrix's rows varying slowest; `weights` scale the columns."""
    kept = [matrix[:, None] if matrix.ndim == 1 else matrix for matrix in _kept(matrices, skip_matrix)]
    rank = kept[0].shape[-1]
    if any(matrix.shape[1:] != (rank,) for matrix in kept):
        raise ValueError(f"matrices must have the same number of columns, got shapes {[m.shape for m in kept]}.")
    size = math.prod(len(matrix) for matrix in kept) * rank * kept[0].itemsize
    require_memory(size, namespace(*kept), "This Khatri-Rao product", "mttkrp does not need to form it.")
    if weights is not None:
        kept[0] = kept[0] * as_float("weights", weights)
    return reduce(lambda left, right: (left[:, None] * right).reshape(-1, rank), kept)


def kronecker(matrices: Sequence[Array], skip_matrix: int | None = None, reverse: bool = False) -> Array:
    """The Kronecker product of the matrices, from first to last or, with `reverse`, from last to first."""
    kept = _kept(matrices, skip_matrix)
    xp, size = namespace(*kept), math.prod(matrix.size for matrix in kept) * kept[0].itemsize
    require_memory(size, xp, "This Kronecker product", "multi_mode_dot applies it without forming it.")

    def pair(left: Array, right: Array) -> Array:
        if left.ndim != 2 or right.ndim != 2:
            return xp.kron(left, right)
        # Widening both first gives the product one long inner loop.
        left, right = xp.repeat(left, right.shape[1], axis=1), xp.concatenate([right] * left.shape[1], axis=1)
        return (left[:, None] * right).reshape(-1, left.shape[1])

    return reduce(pair, kept[::-1] if reverse else kept)


def _kept(matrices: Sequence[Array], skip: int | None) -> list[Array]:
    skipped = None if skip is None else checks.mode(skip, len(matrices))
    kept = [as_float("matrices", matrix) for index, matrix in enumerate(matrices) if index != skipped]
    if not kept:
        raise ValueError("matrices must hold at least one matrix that is not skipped.")
    return kept if len(kept) > 1 else [kept[0].copy()]  # a product is never the input itself
