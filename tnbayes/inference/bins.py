"""The coarse bins of the columns, between which the noise may differ."""

import numpy as np

from tnbayes.backend import Array, move, namespace, to_numpy
from tnbayes.backend.arrays import order_statistics

N_BINS = 8


class Bins:
    """Up to eight bins of about equal counts for each column."""

    def __init__(self, x: Array) -> None:
        self.edges = [self._edges(x[:, p]) for p in range(x.shape[1])]

    def __call__(self, x: Array) -> Array:
        """The bin of each value, (P, n)."""
        xp = namespace(x)
        return xp.stack([xp.searchsorted(move(e, xp), x[:, p]).astype(np.uint8) for p, e in enumerate(self.edges)])

    def _edges(self, x: Array) -> np.ndarray:
        xp = namespace(x)
        levels = xp.unique(x).astype(np.float64)
        if len(levels) > N_BINS:
            quantiles = order_statistics(x, np.arange(1, N_BINS) / N_BINS, np.floor)
            below = xp.searchsorted(levels, move(np.unique(quantiles), xp, np.float64))
        else:
            below = xp.arange(len(levels))
        below = below[below < len(levels) - 1]
        # Off the midpoint, where rounding would decide.
        return to_numpy(levels[below] * 0.5137 + levels[below + 1] * 0.4863)
