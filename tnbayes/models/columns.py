"""What a model remembers of each column of its training table."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tnbayes.backend import Array, namespace, to_numpy

_MOST_VALUES = 256


@dataclass(eq=False)
class Column:
    """`values` and `shares` are the training distribution, of encoded values."""

    name: Any
    is_categorical: bool
    values: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, name: Any, x: Array, weights: np.ndarray, is_categorical: bool) -> Self:
        values, inverse = np.unique(to_numpy(x).astype(np.float64), return_inverse=True)
        shares = np.bincount(inverse, weights) / weights.sum()
        if len(values) > _MOST_VALUES and not is_categorical:
            places = np.searchsorted(np.cumsum(shares), (np.arange(_MOST_VALUES) + 0.5) / _MOST_VALUES)
            values, counts = np.unique(values[places], return_counts=True)
            shares = counts / _MOST_VALUES
        return cls(name, is_categorical, values, shares)

    def encode(self, values: Any) -> np.ndarray:
        return to_numpy(values).astype(np.float64)

    def decode(self, codes: Array) -> np.ndarray:
        return to_numpy(codes)

    def is_unknown(self, x: Array) -> Array:
        return namespace(x).isnan(x)
