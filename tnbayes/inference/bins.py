"""The coarse bins of the columns, between which the noise may differ."""

import numpy as np

from tnbayes.backend import Array, move, namespace, to_numpy

N_BINS = 8


class Bins:
    """Up to eight bins of about equal counts for each column."""

    def __init__(self, x: Array) -> None:
        self.edges = [self._edges(to_numpy(x[:, p])) for p in range(x.shape[1])]

    def __call__(self, x: Array) -> Array:
        """The bin of each value, (P, n)."""
        xp = namespace(x)
        return xp.stack([xp.searchsorted(move(e, xp), x[:, p]).astype(np.uint8) for p, e in enumerate(self.edges)])

    def _edges(self, x: np.ndarray) -> np.ndarray:
        levels = np.unique(x).astype(np.float64)
        if len(levels) > N_BINS:
            below = np.unique(np.searchsorted(levels, np.quantile(x, np.arange(1, N_BINS) / N_BINS, method="lower")))
        else:
            below = np.arange(len(levels))
        below = below[below < len(levels) - 1]
        return levels[below] * 0.5137 + levels[below + 1] * 0.4863  # off the midpoint, where rounding would decide
