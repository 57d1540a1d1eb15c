"""The predictive distribution of a regression."""

import math
from typing import Any

import numpy as np

from tnbayes.backend import Array, Seed, Stream, move, namespace, scipy_module


class Predictive:
    """One Gaussian per row, with the methods of a frozen `scipy.stats` distribution. Arguments broadcast over rows."""

    def __init__(self, mean: Array, std: Array) -> None:
        self._mean, self._std = mean, std

    def mean(self) -> Array:
        return self._mean.copy()

    def std(self) -> Array:
        return self._std.copy()

    def var(self) -> Array:
        return self.std() ** 2

    def logpdf(self, y: Any) -> Array:
        log_std = namespace(self._std).log(self._std)
        return -0.5 * ((self._array(y) - self._mean) / self._std) ** 2 - log_std - 0.5 * math.log(2 * math.pi)

    def cdf(self, y: Any) -> Array:
        return scipy_module("special", namespace(self._mean)).ndtr((self._array(y) - self._mean) / self._std)

    def ppf(self, q: Any) -> Array:
        return self._mean + self._std * scipy_module("special", namespace(self._mean)).ndtri(self._array(q))

    def rvs(self, size: int | None = None, random_state: Seed = None) -> Array:
        shape = (len(self._mean),) if size is None else (size, len(self._mean))
        return self.ppf(Stream.from_seed(random_state).uniform(shape, namespace(self._mean)))

    def _array(self, values: Any) -> Array:
        return move(values, namespace(self._mean), np.float64)
