"""Polynomial features."""

import math
from typing import Any

import numpy as np

from tnbayes.backend import Array, namespace
from tnbayes.features.base import FeatureMap


class Polynomial(FeatureMap):
    """Polynomials of degree below `dim`.

    Args:
        dim: the local dimension d.
        unit_norm: if True, the powers `1, u, ..., u^(d-1)` divided by their norm, which bounds them (equation 11 of
            the BTN paper); u is the centred column over two standard deviations.
            If False, the model is a plain polynomial, whose coefficients are reported for the powers of the column in
            its own units. Inside, the basis is the polynomials that are orthonormal on the training rows: the weights
            of raw powers are so correlated that a diagonal posterior would give intervals several times too narrow.
    """

    def __init__(self, dim: int = 10, *, unit_norm: bool = True) -> None:
        self.dim = dim
        self.unit_norm = unit_norm

    def _learn(self, u: Array) -> None:
        if not self.unit_norm:
            self.recurrence_ = _recurrence(u, self._dim())
        super()._learn(u)

    def basis(self, u: Array) -> Array:
        xp = namespace(u)
        if not self.unit_norm:
            return xp.stack(self._orthonormal(u)).T
        # With most rows inside (-1, 1), these functions can add up to the constant 1 within 0.2%. At one standard
        # deviation they miss it by 2%, and on a wide table those errors multiply.
        u = u / 2
        # Where |u| > 1 the powers could overflow. Divided by |u|^(d - 1), they are the powers of 1 / u, backwards.
        size = xp.maximum(abs(u), 1)
        powers, sign = _powers(u / size / size, self.dim_), xp.where(u < -1, (-1.0) ** (self.dim_ - 1), 1.0)
        return (xp.where(size > 1, powers[::-1], powers) * (sign / xp.sqrt((powers * powers).sum(axis=0)))).T

    def coefficient_readout(self, k: int) -> tuple[np.ndarray, float]:
        if self.unit_norm:
            return super().coefficient_readout(k)
        u = np.polynomial.Polynomial([-self.offset_ / self.scale_, 1 / self.scale_])
        return np.array([p.coef[k] if k < len(p) else 0.0 for p in self._orthonormal(u)]), float(k == 0)

    def _orthonormal(self, u: Any) -> list[Any]:
        """The basis at an array of values or, at u as a polynomial in x, as polynomials in x."""
        terms = [0 * u, 0 * u + 1]
        for centre, last, scale in self.recurrence_:
            terms.append(((u - centre) * terms[-1] - last * terms[-2]) * scale)
        return terms[1:]


def _recurrence(u: Array, dim: int) -> list[tuple[float, float, float]]:
    """Stieltjes's three-term recurrence. A column of k distinct values has k functions; the later ones are 0."""
    previous, current, norm = 0 * u, 0 * u + 1, 0.0
    recurrence: list[tuple[float, float, float]] = []
    for _ in range(dim - 1):
        centre, last = float((u * current * current).mean()), norm
        following = (u - centre) * current - last * previous
        norm = math.sqrt(float((following * following).mean()))
        recurrence.append((centre, last, scale := 1 / norm if norm > 1e-6 and (last or not recurrence) else 0.0))
        previous, current, norm = current, following * scale, norm if scale else 0.0
    return recurrence


def _powers(u: Array, dim: int) -> Array:
    """(dim, n), by doubling."""
    powers, done = namespace(u).ones((dim, len(u)), dtype=u.dtype), 1
    while done < dim:
        count = min(done, dim - done)
        powers[done : done + count] = powers[:count] * (powers[done - 1] * u)
        done += count
    return powers
