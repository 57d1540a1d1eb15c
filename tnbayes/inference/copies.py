"""Rows that are copies of one another."""

import numpy as np

from tnbayes.backend import Array, to_numpy


def merge_copies(x: Array, y: np.ndarray) -> np.ndarray:
    """For each row, the first row that it is a copy of: itself, if it is none.

    Independent noise would not repeat a target exactly, so copies look like proof that there is no noise. Where rows
    with equal inputs mostly differ in their targets, they are repeated measurements, and all of them stay.
    """
    key, rows = np.zeros(len(y), np.uint64), np.arange(len(y))
    for p in range(x.shape[1]):  # a 64-bit hash of each row
        key = (key ^ (to_numpy(x[:, p]).astype(np.float64) + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        key ^= key >> np.uint64(29)
    _, first, group, sizes = np.unique(key, return_index=True, return_inverse=True, return_counts=True)
    is_copy = (np.bincount(group, y != y[first[group]]) == 0)[group] & (sizes[group] > 1)
    return np.where(is_copy, first[group], rows) if 2 * is_copy.sum() > (sizes[group] > 1).sum() else rows
