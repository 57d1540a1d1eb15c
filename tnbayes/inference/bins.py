"""The coarse bins of the columns, between which the noise may differ."""

from typing import Any, Self

import numpy as np

from tnbayes.backend import Array, move, namespace, row_blocks, to_numpy
from tnbayes.backend.arrays import order_statistics
from tnbayes.backend.linalg import group_sums
from tnbayes.backend.shards import marginal

N_BINS = 8


class Bins:
    """Up to eight bins of about equal counts for each column. Missing values, if training had any, are one of them."""

    def __init__(self, edges: list[np.ndarray]) -> None:
        self.edges = edges

    @classmethod
    def of(cls, x: Array, n_columns: int) -> Self:
        return cls([cls._edges(marginal(x, p)) for p in range(n_columns)])

    def __call__(self, x: Array) -> Array:
        """The bin of each value, (P, n)."""
        xp = namespace(x)
        return xp.stack([xp.searchsorted(move(e, xp), x[:, p]).astype(np.uint8) for p, e in enumerate(self.edges)])

    @staticmethod
    def _edges(x: Array) -> np.ndarray:
        xp, is_missing = namespace(x), x != x
        last = [np.inf] if is_missing.any() else []  # NaN sorts after it
        x, count = x[~is_missing] if last else x, N_BINS - len(last)
        levels = xp.unique(x).astype(np.float64)
        if len(levels) > count:
            quantiles = order_statistics(x, np.arange(1, count) / count, np.floor)
            below = xp.searchsorted(levels, move(np.unique(quantiles), xp, np.float64))
        else:
            below = xp.arange(len(levels))
        below = below[below < len(levels) - 1]
        # Off the midpoint, where rounding would decide.
        return np.r_[to_numpy(levels[below] * 0.5137 + levels[below + 1] * 0.4863), last]


def bin_sums(bins: Array, values: Array) -> Array:
    """The sum of the rows' values in each bin of each column, (P, bins)."""
    return namespace(values).stack([group_sums(column, values, N_BINS) for column in bins])


def multiplied(bins: Array, factors: Array, start: Any) -> Array:
    """`start` times each row's factor, out of (P, bins), in every column."""
    xp = namespace(bins)
    product, factors = xp.empty(bins.shape[1]), move(factors, xp)
    product[...] = start
    for rows in row_blocks(len(product), 8, xp):
        for column, own in zip(bins[:, rows], factors, strict=True):
            product[rows] *= own.take(column)
    return product
