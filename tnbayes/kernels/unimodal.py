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
    xp, (n, size) = namespace(values), values.shape
    rising, rising_gains = _prefixes(values, weights, cut, non_negative)
    falling, falling_gains = _prefixes(values[:, ::-1], weights[:, ::-1], cut, non_negative)
    split = xp.argmax(rising_gains + falling_gains[:, ::-1], axis=1)[:, None]
    up, down = _fit(rising, split), _fit(falling, size - split)[:, ::-1]
    return xp.where(xp.arange(size) < split, up, down).astype(values.dtype).reshape(n, size)


def _prefixes(values: Array, weights: Array, cut: Array, non_negative: bool) -> tuple[Array, Array]:
    """The last level of the increasing fit that ends at each position, and the gain of the fit of each length."""
    xp, (n, size) = namespace(values), values.shape
    index, zeros = xp.arange(size), xp.zeros((n, 1))
    length = index[:, None] + 1 - index  # of the block that ends at the row and starts at the column

    def block_sums(terms: Array) -> Array:
        return xp.cumsum((terms.astype(np.float64)[:, None] * (length > 0))[..., ::-1], axis=2)[..., ::-1]

    mass = xp.where(length > 0, block_sums(weights), 1)
    levels = soft_threshold(block_sums(weights * values), cut[:, None, None] * length, non_negative) / mass
    start = xp.argmax(xp.where(length > 0, levels, -np.inf), axis=2)
    level, mass = (xp.take_along_axis(array, start[..., None], axis=2)[..., 0] for array in (levels, mass))
    # A fit's gain is that of its last block plus that of the fit before the block. Doubling follows all chains at once.
    gains = xp.concatenate([zeros, mass * level * level], axis=1)
    before = xp.concatenate([zeros.astype(start.dtype), start], axis=1)
    for _ in range(size.bit_length()):
        gains, before = gains + xp.take_along_axis(gains, before, axis=1), xp.take_along_axis(before, before, axis=1)
    return level, gains


def _fit(levels: Array, length: Array) -> Array:
    """The increasing fit of a prefix: at each position, the least of the last levels from there to the prefix's end."""
    xp = namespace(levels)
    index = xp.arange(levels.shape[1])
    return xp.where((index >= index[:, None]) & (index < length[..., None]), levels[:, None], np.inf).min(axis=2)
