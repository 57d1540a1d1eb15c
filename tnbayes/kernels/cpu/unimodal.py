"""`tnbayes.kernels.unimodal` in linear time, by pooling adjacent violators (Stout 2008)."""

import numpy as np

from tnbayes.backend import Array
from tnbayes.kernels.cpu.jit import inner, kernel


def unimodal(values: Array, weights: Array, cut: Array, non_negative: bool) -> Array:
    out, size = np.empty(values.shape), values.shape[1]
    arguments = (np.ascontiguousarray(array, np.float64) for array in (values, weights, cut))
    _unimodal(*arguments, non_negative, np.zeros((2, 4, size + 1)), np.empty((2, size + 1), np.intp), out)
    return out.astype(values.dtype, copy=False)


@kernel
def _unimodal(
    values: Array, weights: Array, cut: Array, non_negative: bool, blocks: Array, starts: Array, out: Array
) -> None:
    size = values.shape[1]
    for b in range(len(values)):
        for side, step in enumerate((1, -1)):
            _prefixes(values[b, ::step], weights[b, ::step], cut[b], non_negative, blocks[side], starts[side])
        split = 0
        for k in range(1, size + 1):
            if blocks[0, 3, k] + blocks[1, 3, size - k] > blocks[0, 3, split] + blocks[1, 3, size - split]:
                split = k
        for side, step in enumerate((1, -1)):
            end, fit = size - split if side else split, out[b, ::step]
            while end > 0:
                fit[starts[side, end] : end] = blocks[side, 2, end]
                end = starts[side, end]


@inner
def _prefixes(values: Array, weights: Array, cut: float, non_negative: bool, blocks: Array, starts: Array) -> None:
    """For the increasing fit of each length: its last block's start, weight, sum and level, and the fit's gain."""
    masses, sums, levels, gains = blocks[0], blocks[1], blocks[2], blocks[3]
    for end in range(1, len(values) + 1):
        start, mass, amount = end - 1, weights[end - 1], weights[end - 1] * values[end - 1]
        while True:
            level = max(amount - cut * (end - start), 0) / mass
            level -= 0 if non_negative else max(-amount - cut * (end - start), 0) / mass
            if start == 0 or levels[start] < level:
                break
            start, mass, amount = starts[start], mass + masses[start], amount + sums[start]
        starts[end], masses[end], sums[end], levels[end] = start, mass, amount, level
        gains[end] = gains[start] + mass * level * level
