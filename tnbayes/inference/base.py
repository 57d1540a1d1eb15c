"""What an inference is given, and what it gives back. The target is standardised on both sides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from tnbayes.backend import Array, Stream, move, namespace
from tnbayes.backend.threads import Workers
from tnbayes.features import FeatureMap
from tnbayes.fitting import History


@dataclass(frozen=True)
class Problem:
    x: Array  # (N, P), in the user's units
    y: Array  # (N,), float64
    row_weights: Array  # (N,), positive, with mean 1
    maps: list[FeatureMap]  # fitted, one per column
    rank: int | None  # None leaves it to the inference
    noise: float | str  # a known standard deviation, "constant" or "auto"
    dtype: np.dtype
    stream: Stream
    workers: Workers
    verbose: bool | None


class Functions(NamedTuple):
    """S functions `f(x) = intercept + sum_r weights[r] prod_p phi_p(x_p) . factors[p, :, r]`, on the host."""

    intercepts: np.ndarray  # (S,)
    weights: np.ndarray  # (S, R)
    factors: np.ndarray  # (S, P, d, R)

    def __call__(self, features: Array, constant: float = 1.0) -> Array:
        """Their values, (S, n), at features of shape (n, P, d). The intercept is multiplied by `constant`."""
        intercepts, weights, factors = (move(part, namespace(features)) for part in self)
        product = weights[:, None]
        for p in range(features.shape[1]):
            product = product * (features[:, p] @ factors[:, p])
        return product.sum(axis=2) + constant * intercepts[:, None]


class Fit(ABC):
    """A fitted posterior. It lives on the host, and predicts on the device of its input."""

    posterior: Any
    rank: int
    noise_std: float
    history: History

    @abstractmethod
    def moments(self, features: Array, constant: float = 1.0) -> tuple[Array, Array]:
        """The posterior mean and variance of f, with the arguments of `Functions.__call__`."""

    @abstractmethod
    def functions(self, n: int, stream: Stream) -> Iterator[Functions]:
        """`n` posterior draws of f, in batches of bounded size."""


class Inference(BaseEstimator, ABC):
    """The settings of an algorithm. The constructor only stores them; `run` checks them."""

    @abstractmethod
    def run(self, problem: Problem) -> Fit:
        """Fit, on the device that `backend.select` chooses."""
