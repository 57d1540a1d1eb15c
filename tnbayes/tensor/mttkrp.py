"""The matricised tensor times Khatri-Rao product."""

import math
from typing import Any

from tnbayes import checks
from tnbayes.backend import Array, as_float, namespace
from tnbayes.tensor.cp import CPTensor
from tnbayes.tensor.products import khatri_rao


def mttkrp(tensor: Array, cp_tensor: Any, mode: int) -> Array:
    """`unfold(tensor, mode) @ khatri_rao(factors, weights, skip_matrix=mode).conj()`, without forming either.

    This is TensorLy's `unfolding_dot_khatri_rao`. The result has shape (size of the mode, rank).
    """
    tensor, (weights, factors) = as_float("tensor", tensor), CPTensor(cp_tensor)
    mode, xp = checks.mode(mode, tensor.ndim), namespace(tensor)
    shape = tuple(len(factor) for factor in factors)
    if len(shape) != tensor.ndim or any(n != tensor.shape[m] for m, n in enumerate(shape) if m != mode):
        raise ValueError(f"cp_tensor has shape {shape}, but tensor has shape {tensor.shape}.")
    factors = [factor.conj() for factor in factors]
    if tensor.flags.f_contiguous and not tensor.flags.c_contiguous:
        tensor, factors, mode = tensor.T, factors[::-1], tensor.ndim - 1 - mode
    if tensor.ndim == 1:
        return tensor[:, None] * weights.conj()

    # One matrix product, on the tensor's own layout, removes the modes on one side of a cut. The most even cut keeps
    # both its operand and its result small.
    shape = tensor.shape
    cut = min(range(1, tensor.ndim), key=lambda cut: math.prod(shape[:cut]) + math.prod(shape[cut:]))
    matrix = tensor.reshape(math.prod(shape[:cut]), -1)
    if mode < cut:
        partial, before, after = khatri_rao(factors[cut:]).T @ matrix.T, factors[:mode], factors[mode + 1 : cut]
    else:
        partial, before, after = khatri_rao(factors[:cut]).T @ matrix, factors[cut:mode], factors[mode + 1 :]
    rank = len(weights)
    if before:
        left = xp.ascontiguousarray(khatri_rao(before).T)
        partial = left[:, None, :] @ partial.reshape(rank, left.shape[1], -1)
    if after:
        right = xp.ascontiguousarray(khatri_rao(after).T)
        partial = partial.reshape(rank, -1, right.shape[1]) @ right[:, :, None]
    return partial.reshape(rank, -1).T * weights.conj()
