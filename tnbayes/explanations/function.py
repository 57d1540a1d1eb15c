"""Draws of a CP function, in the form that explanations read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from tnbayes.features.base import windows
from tnbayes.features.candidates import Candidates
from tnbayes.kernels import form
from tnbayes.kernels.shapley import shapley_products

ALL = slice(None)


class Marginal(NamedTuple):
    """A column's distribution."""

    points: np.ndarray
    probabilities: np.ndarray


@dataclass(eq=False)
class Products:
    """S draws of `sum_r weights[r] prod_p g_pr(x_p)`, where `g_pr = maps[p] . factors[p, :, r]`."""

    maps: Sequence[Any]
    factors: np.ndarray  # (P, d, R, S)
    weights: np.ndarray  # (R, S)
    marginals: Sequence[Marginal]

    def __post_init__(self) -> None:
        self.factors = np.ascontiguousarray(self.factors, np.result_type(self.factors, np.float64))
        self.weights = self.weights.astype(np.float64)

    def at(self, p: int, x: np.ndarray, draws: slice = ALL) -> np.ndarray:
        """Column p's g at its values x, (n, R, S)."""
        return self._combine(self._features(p, x), self.factors[p, :, :, draws])

    @cached_property
    def means(self) -> np.ndarray:
        """Of each g, (P, R, S)."""
        return np.array([self._mean(p, *marginal) for p, marginal in enumerate(self.marginals)])

    def shapley(self, x: np.ndarray, known: np.ndarray) -> np.ndarray:
        """(n, P, S)."""
        return form("shapley", np).shapley_draws(windows(self.maps, x), known, self.factors, self.means, self.weights)

    def _mean(self, p: int, points: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return self._combine(probabilities @ self._features(p, points), self.factors[p])

    def _features(self, p: int, x: np.ndarray) -> csr_array:
        """Sparse, since a column may have thousands of categories."""
        first, values, (width,) = windows([self.maps[p]], x[:, None])
        parts = values.ravel(), (first + np.arange(width)).ravel(), width * np.arange(len(x) + 1)
        return csr_array(parts, shape=(len(x), self.factors.shape[1]))

    @staticmethod
    def _combine(features: Any, factor: np.ndarray) -> np.ndarray:
        return (features @ factor.reshape(len(factor), -1)).reshape(*features.shape[:-1], *factor.shape[1:])


@dataclass(eq=False)
class ModeProducts(Products):
    """The real part of such a sum for one candidate of quantized maps, whose g is a product over its column's modes."""

    maps: Sequence[Candidates]
    candidate: int

    def at(self, p: int, x: np.ndarray, draws: slice = ALL) -> np.ndarray:
        features, product = self.maps[p].transform(x)[:, self.candidate], np.ones(1)
        for q, factor in enumerate(self.factors[sum(c.n_modes for c in self.maps[:p]) :][: features.shape[1]]):
            product = product * self._combine(features[:, q], factor[: features.shape[2], :, draws])
        return product

    def shapley(self, x: np.ndarray, known: np.ndarray) -> np.ndarray:
        return shapley_products([self.at(p, column) for p, column in enumerate(x.T)], known, self.means, self.weights)

    def _mean(self, p: int, points: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return np.tensordot(probabilities, self.at(p, points), 1)


@dataclass(eq=False)
class Function:
    """S draws of `intercepts + Re sum(terms) + sum_p shift_p(x_p)`. The terms' components are numbered through."""

    intercepts: np.ndarray  # (S,)
    terms: Sequence[Products]
    shifts: Products | None = None  # of one component, whose g are step functions, and are added and not multiplied

    def __post_init__(self) -> None:
        self.marginals, self.n_draws = self.terms[0].marginals, len(self.intercepts)
        self.weights = np.concatenate([term.weights for term in self.terms])
        self.means = np.concatenate([term.means for term in self.terms], axis=1)

    def mean(self) -> np.ndarray:
        """Over the inputs, (S,)."""
        shift = self.shifts.means.sum(axis=(0, 1)) if self.shifts else 0
        return self.intercepts + shift + self.held(()).real.sum(axis=0)

    def held(self, columns: Sequence[int], draws: slice = ALL) -> np.ndarray:
        """The components' weights, (R, S), once all other columns are averaged out."""
        return self.weights[:, draws] * np.delete(self.means[:, :, draws], list(columns), axis=0).prod(axis=0)

    def deviations(self, p: int, x: np.ndarray, draws: slice = ALL) -> np.ndarray:
        """Column p's g at its values x, less their means: (n, R, S)."""
        return np.concatenate([term.at(p, x, draws) for term in self.terms], axis=1) - self.means[p, :, draws]

    def shift(self, p: int, x: np.ndarray, draws: slice = ALL) -> Any:
        """Column p's shift at its values x, less its mean: (n, S)."""
        return self.shifts.at(p, x, draws)[:, 0] - self.shifts.means[p, 0, draws] if self.shifts else 0
