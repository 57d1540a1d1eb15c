"""Any fit as draws of a CP function."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tnbayes.backend import Array, Stream, require_memory
from tnbayes.explanations.function import Function, Marginal, ModeProducts, Products
from tnbayes.features.base import LocalFeatureMap
from tnbayes.features.candidates import Candidates
from tnbayes.inference.bins import N_BINS
from tnbayes.inference.gibbs_fit import GibbsFit
from tnbayes.inference.point import PointFit
from tnbayes.inference.shared_als import SharedFit
from tnbayes.inference.variational_fit import VariationalFit

_VARIATIONAL_DRAWS = 400


def as_function(fit: Any, marginals: Sequence[Marginal], stream: Stream) -> Function:
    """The regression function, in the fit's own units. A point estimate is a single draw."""
    if isinstance(fit, PointFit):
        terms = [Products(fit.maps, fit.factors[..., None], fit.weights[:, None], marginals)]
        return Function(np.array([fit.intercept]), terms)
    if isinstance(fit, SharedFit):
        parts = (part[..., None] for part in (fit.weights, fit.factors, fit.lambdas))
        return Function(np.array([fit.intercept]), _candidates(fit.maps, marginals, *parts))
    if isinstance(fit, VariationalFit):
        require_memory(24 * _VARIATIONAL_DRAWS * fit.mean.size, np, "Explaining this fit", "Lower the rank or the dim.")
        factors = fit.posterior.sample(_VARIATIONAL_DRAWS, stream.host()).transpose(3, 1, 2, 0)
        terms = [Products(fit.maps, factors, np.outer(fit.weights, np.ones(_VARIATIONAL_DRAWS)), marginals)]
        return Function(np.full(_VARIATIONAL_DRAWS, fit.intercept), terms)
    intercepts, weights, factors, *lambdas = fit.posterior
    if lambdas:
        return _with_noise(fit, intercepts, _candidates(fit.maps, marginals, weights, factors, *lambdas))
    return _with_noise(fit, intercepts, [Products(fit.maps, factors, weights, marginals)])


def _candidates(
    columns: Sequence[Candidates], marginals: Sequence[Marginal], weights: Array, factors: Array, lambdas: Array
) -> list[Products]:
    if any(column.is_quantized for column in columns):
        return [ModeProducts(columns, factors, weights * own, marginals, k) for k, own in enumerate(lambdas)]
    return [Products([c.maps[k] for c in columns], factors, weights * own, marginals) for k, own in enumerate(lambdas)]


def _with_noise(fit: GibbsFit, intercepts: np.ndarray, terms: list[Products]) -> Function:
    """Add the mean of each chain's noise: a product over the columns' bins, and a shift for each bin."""
    noises, marginals = fit._noises, terms[0].marginals

    def by_draw(values: list) -> np.ndarray:
        return np.repeat(np.stack(values, axis=-1), len(intercepts) // len(noises), axis=-1)[..., None, :]

    weights = by_draw([noise.mean * np.exp(noise.log_scale) for noise in noises])
    if fit._bins is None:
        return Function(intercepts + weights[0], terms)
    maps, zeros = [_Steps(edges) for edges in fit._bins.edges], np.zeros((len(marginals), N_BINS))
    log_factors = by_draw([zeros if noise.log_factors is None else noise.log_factors for noise in noises])
    shifts = by_draw([zeros if noise.shifts is None else noise.shifts for noise in noises])
    skew = Products(maps, np.exp(log_factors), weights, marginals)
    return Function(intercepts, [*terms, skew], Products(maps, shifts, np.ones_like(weights), marginals))


class _Steps(LocalFeatureMap):
    """The indicators of a column's bins."""

    def __init__(self, edges: np.ndarray) -> None:
        self.edges, self.width_ = edges, 1

    def standardise(self, x: Array) -> Array:
        return x

    def window(self, u: Array) -> tuple[Array, Array]:
        return np.searchsorted(self.edges, u), np.ones((len(u), 1))
