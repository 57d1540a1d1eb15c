"""Unimodal regression: the sequence that rises and then falls, and is closest to a given one.

It joins an increasing fit of a prefix to a decreasing fit of the rest, at the best cut. An increasing fit is constant
on blocks. A block with total weight W and weighted sum S takes the level `soft_threshold(S, cut * length) / W`, and
lowers the objective by `W level^2`.
"""

import numpy as np

from tnbayes.backend import Array, namespace
from tnbayes.kernels.factor_update import soft_threshold


def unimodal(values: Array, weights: Array, cut: Array, non_negative: bool) -> Array:
    """Minimise `sum_i weights[i] (f[i] - values[i])^2 + 2 cut |f[i]|` for each of B rows; `cut` is (B,)."""
    xp, dtype, fit = namespace(values), values.dtype, namespace(values).arange(len(values))
    values, weights = values.astype(np.float64), weights.astype(np.float64)
    rising = _prefix_fits(values, weights, cut, non_negative)
    falling = _prefix_fits(values[:, ::-1], weights[:, ::-1], cut, non_negative)[:, ::-1, ::-1]
    joined = rising + falling
    return joined[fit, xp.argmax((weights[:, None] * joined * joined).sum(axis=2), axis=1)].astype(dtype)


def _prefix_fits(values: Array, weights: Array, cut: Array, non_negative: bool) -> Array:
    """The increasing fit of each prefix, (B, its length from 0, position), with zeros after it: by max-min formula."""
    xp, (n, size) = namespace(values), values.shape
    length = xp.arange(size)[:, None] + 1 - xp.arange(size)  # of the block that starts at the column, ends at the row
    is_block = length > 0

    def block_sums(terms: Array) -> Array:
        return xp.cumsum((terms[:, None] * is_block)[..., ::-1], axis=2)[..., ::-1]

    levels = soft_threshold(block_sums(weights * values), cut[:, None, None] * length, non_negative)
    last = xp.where(is_block, levels / xp.where(is_block, block_sums(weights), 1), -np.inf).max(axis=2)
    fits = xp.where(is_block, last[:, :, None], np.inf)
    for shift in (2**power for power in range((size - 1).bit_length())):  # a running minimum down the rows
        fits[:, shift:] = xp.minimum(fits[:, shift:], fits[:, :-shift])
    return xp.concatenate([xp.zeros((n, 1, size)), xp.where(is_block, fits, 0)], axis=1)
