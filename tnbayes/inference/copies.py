"""Rows that are copies of one another."""

import numpy as np

from tnbayes.backend import Array, move, namespace, to_numpy


def merge_copies(x: Array, y: np.ndarray) -> np.ndarray:
    """For each row, the first row that it is a copy of: itself, if it is none.

    Independent noise would not repeat a target exactly, so copies look like proof that there is no noise. Where rows
    with equal inputs mostly differ in their targets, they are repeated measurements, and all of them stay.
    """
    xp = namespace(x)
    key, y = xp.zeros(len(y), dtype=np.uint64), move(y, xp)
    for p in range(x.shape[1]):  # a 64-bit hash of each row
        key = (key ^ (x[:, p].astype(np.float64) + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        key ^= key >> np.uint64(29)
    _, first, group, sizes = xp.unique(key, return_index=True, return_inverse=True, return_counts=True)
    is_copy = (xp.bincount(group, (y != y[first[group]]) * 1.0) == 0)[group] & (sizes[group] > 1)
    is_copy &= 2 * is_copy.sum() > (sizes[group] > 1).sum()
    return to_numpy(xp.where(is_copy, first[group], xp.arange(len(y))))
