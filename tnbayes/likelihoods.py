"""Noise of a shape that the user chooses. Each is held as a mixture of Gaussians, which every inference can fit."""

from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from tnbayes import checks

__all__ = ["Laplace", "Likelihood", "StudentT"]

_STDS = np.exp(1.5 * np.sinh(np.arange(-15, 30) / 8))  # from 0.008 to 1e12, and closest together near 1
_POINTS = np.geomspace(1e-3, 1e13, 600)
_MISFIT = 0.02  # the most that a mixture may have, in total variation
_NEGLIGIBLE = 1e-7  # the weight of a Gaussian that predictions leave out


class Mixture(NamedTuple):
    """Gaussians of mean 0, whose `stds` are multiplied by a `scale`. That is None if it has to be learned."""

    weights: np.ndarray
    stds: np.ndarray
    scale: float | None

    def likely(self) -> np.ndarray:
        """The weights and the stds that predictions need, (2, M)."""
        is_kept = self.weights > _NEGLIGIBLE
        return np.array([self.weights[is_kept] / self.weights[is_kept].sum(), self.stds[is_kept]])


class Likelihood(BaseEstimator):
    """Noise of one shape and one scale. To write your own, subclass this and define `logpdf`.

    Args:
        scale: in the target's units. None learns it.
    """

    scale: float | None = None

    def __init__(self, *, scale: float | None = None) -> None:
        self.scale = scale

    def logpdf(self, z: np.ndarray) -> np.ndarray:
        """The log density at scale 1, up to a constant. It must be close to a mixture of Gaussians of mean 0."""
        raise NotImplementedError(f"{type(self).__name__} must define logpdf(z).")

    def _mixture(self) -> Mixture:
        """The nearest one, by EM."""
        scale = None if self.scale is None else checks.positive(f"The scale of {type(self).__name__}", self.scale)
        gaussians = _POINTS * np.exp(-0.5 * (_POINTS / _STDS[:, None]) ** 2)
        gaussians /= gaussians.sum(axis=1, keepdims=True)
        with np.errstate(all="ignore"):
            logs = np.array([self.logpdf(_POINTS), self.logpdf(-_POINTS)], dtype=np.float64)
            sides = _POINTS * np.exp(logs - logs.max())
            sides /= sides.sum()
            weights = gaussians @ (masses := sides.sum(axis=0))
            for _ in range(1000):
                weights = np.maximum(weights * (gaussians @ (masses / (weights @ gaussians + 1e-300))), 1e-100)
        if not np.abs(sides - weights @ gaussians / 2).sum() / 2 <= _MISFIT:
            raise ValueError(
                f"{type(self).__name__}.logpdf must be close to a mixture of Gaussians of mean 0: symmetric, peaked, "
                "of about unit width, and with tails no lighter than theirs. For skewed noise, use noise='varying'."
            )
        return Mixture(weights, _STDS, scale)


class StudentT(Likelihood):
    """Student's t. A target far from the others has almost no say.

    Args:
        df: the degrees of freedom. At 2 or fewer the noise has no variance, so use intervals, not the predicted `std`.
        scale: in the target's units. None learns it.
    """

    def __init__(self, df: float = 4.0, *, scale: float | None = None) -> None:
        self.df = df
        super().__init__(scale=scale)

    def logpdf(self, z: np.ndarray) -> np.ndarray:
        df = checks.positive("The df of StudentT", self.df)
        return -(df + 1) / 2 * np.log1p(z * z / df)


class Laplace(Likelihood):
    """The double exponential, under which f is the median of the target.

    Args:
        scale: the mean absolute noise, in the target's units. None learns it.
    """

    def logpdf(self, z: np.ndarray) -> np.ndarray:
        return -np.abs(z)
