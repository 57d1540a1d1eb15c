"""The Gibbs steps of the two kinds of noise. Each turns residuals into a precision for every row.

A row's weight multiplies that precision, but the noise is learned from all rows alike. If heavy rows also counted for
more here, f would fit them ever more closely while the noise shrank to match.
"""

import math
from typing import Any

import numpy as np
from scipy import special

from tnbayes.backend import Array, Stream, move, namespace, row_blocks, scipy_module
from tnbayes.backend.linalg import group_sums
from tnbayes.inference.bins import N_BINS
from tnbayes.inference.noise_shape import NoiseShape
from tnbayes.inference.wild import Target

_CONCENTRATION, _RATE = 0.5, 1e-12  # the gamma prior of the overall precision
FIRST_VARIANCE = 0.03  # small, so that a chain's first sweeps look for structure
_LEAST_VARIANCE = 1e-12  # keeps the precision of a perfect fit finite

# Student's t as a mixture of Gaussians with these standard deviations, for each of many degrees of freedom.
TAIL_SCALES = np.array([0.5, 0.7, 1.0, 1.45, 2.2, 4.0, 9.0])
_DEGREES = 1 / np.linspace(1 / 300, 1 / 2.5, 60)
_BORDERS = np.r_[np.inf, 1 / (TAIL_SCALES[1:] * TAIL_SCALES[:-1]), 0]
_TAIL_WEIGHTS = np.maximum(np.diff(special.gammaincc(_DEGREES[:, None] / 2, _DEGREES[:, None] / 2 * _BORDERS)), 1e-300)

_PRIOR_ROWS = 100  # what Student's t counts for, beside the labels, in the weights of the predictive noise
_WIDEST = 50.0  # scales: no single row widens the predictive noise beyond this

_STIFFNESS = np.geomspace(1, 1e5, 21)  # the concentrations that the gamma prior of a column's bins may have
_WILD_SCALE, _WILD_ODDS = 3.0, 200.0  # a wild target is Cauchy with this scale; a priori, one row in 200 is wild


class ConstantNoise:
    """Gaussian noise of one variance, learned unless it is given."""

    def __init__(self, row_weights: Array, variance: float | None = None, least: float = 0.0) -> None:
        self.row_weights, self._is_known, self._least = row_weights, variance is not None, least
        self._count = float((row_weights > 0).sum())
        self.variance: Any = FIRST_VARIANCE if variance is None else max(variance, _LEAST_VARIANCE)

    @property
    def row_precision(self) -> Array:
        return self.row_weights / self.variance

    def update(self, residual: Array, random: np.random.Generator, stream: Stream) -> None:
        if not self._is_known:
            rate = _RATE + 0.5 * (((self.row_weights > 0) * residual**2).sum() + _LEAST_VARIANCE * self._count)
            drawn = rate / random.standard_gamma(_CONCENTRATION + 0.5 * self._count)
            self.variance = namespace(residual).maximum(drawn, self._least)

    def summary(self, residual: Array, counted: Array) -> tuple[Array, ...]:
        """What `shape` needs of one draw."""
        return (namespace(residual).ones(()) * self.variance,)

    def shape(self, *summaries: np.ndarray) -> NoiseShape:
        variance = float(summaries[0].mean())
        return NoiseShape(np.ones(1), np.zeros(1), np.ones(1), math.log(variance) / 2, variance**0.5, variance)


class VaryingNoise:
    """Heavy-tailed noise whose precision is a product of one factor per column and bin; or else a wild target."""

    def __init__(self, row_weights: Array, bins: Array, y: Array, target: Target) -> None:
        xp = namespace(y)
        self.row_weights, self.bins, self._rounding = row_weights, bins, target.resolution**2 / 12
        # Like the Gaussians' densities in `update`, this one leaves out their 1 / sqrt(2 pi).
        self.wild_density = target.can_be_wild * math.sqrt(2 / math.pi) / _WILD_SCALE / (1 + (y / _WILD_SCALE) ** 2)
        self._scales, self._tails, self._stiffness = (move(a, xp) for a in (TAIL_SCALES, _TAIL_WEIGHTS, _STIFFNESS))
        self.factors, self.base = xp.ones((len(bins), N_BINS)), 1 / FIRST_VARIANCE
        self.tail, self.wild_share = self._tails[12], 1 / _WILD_ODDS
        self.precision = xp.full(len(y), self.base)
        self.row_precision = row_weights * self.precision
        self.labels = xp.zeros(len(y), dtype=np.uint8)

    def update(self, residual: Array, random: np.random.Generator, stream: Stream) -> None:
        xp, n_scales = namespace(residual), len(TAIL_SCALES)
        # Where targets are rounded or tied, a residual of exactly 0 is no evidence of noise of exactly 0.
        squares = residual * residual
        floor = xp.minimum(self._rounding, 0.25 * (squares * ~self.is_wild).mean())
        squares = xp.maximum(squares, floor) + _LEAST_VARIANCE
        running = xp.tri(n_scales) * (self.tail / self._scales * (1 - self.wild_share))  # weights, then a running sum
        for rows in row_blocks(len(squares), 4 * n_scales, xp):
            below = running @ xp.exp((-0.5 / self._scales**2)[:, None] * (squares[rows] * self.precision[rows]))
            below[-1] += 1e-300  # a row that cannot be wild needs a label, however far out it lies
            wild = self.wild_share * self.wild_density[rows] / xp.sqrt(self.precision[rows])
            threshold = stream.uniform((len(wild),), xp, start=rows.start) * (below[-1] + wild)
            self.labels[rows] = (below <= threshold).sum(axis=0)
        counts = group_sums(self.labels, xp.ones(len(squares)), n_scales + 1)
        log_odds = xp.log(self._tails) @ counts[:-1] + move(random.gumbel(size=len(_DEGREES)), xp)
        self.tail = self._tails[log_odds.argmax()]
        quantile = scipy_module("special", xp).gammaincinv
        wild, tame = (quantile(a, random.random()) for a in (1 + counts[-1], _WILD_ODDS + counts[:-1].sum()))
        self.wild_share = wild / (wild + tame)

        weights = xp.concatenate([self._scales**-2, xp.zeros(1)])[self.labels]
        self._draw_factors(0.5 * weights * squares * self.precision, 0.5 * (weights > 0), random)
        self.row_precision = self.row_weights * weights * self.precision

    @property
    def is_wild(self) -> Array:
        return self.labels == len(TAIL_SCALES)

    def summary(self, residual: Array, counted: Array) -> tuple[Array, ...]:
        """What `shape` needs of one draw. A row that is labelled wild but counted joins the widest Gaussian."""
        xp, n_scales, scale = namespace(residual), len(TAIL_SCALES), self.precision**-0.5
        labels = xp.minimum(self.labels, n_scales - 1).astype(np.intp)
        sums = [
            group_sums(labels, counted * values, n_scales)
            for values in (1, scale, residual, residual**2, xp.minimum(residual**2 * self.precision, _WIDEST**2))
        ]
        return xp.ones(()) * self.base, self.factors.copy(), self.tail, xp.stack(sums)

    def shape(self, *summaries: np.ndarray) -> NoiseShape:
        """The likelihood is symmetric, so f finds the centre of skewed noise and not its mean. Here each Gaussian is
        moved to the mean of its rows' residuals, and together they leave the training rows without bias.
        """
        base, factors, tail, sums = summaries
        counts, scales, residuals, squares, standard_squares = sums.sum(axis=0)
        weights = counts + _PRIOR_ROWS * tail.sum(axis=0)
        weights, means = weights / weights.sum(), residuals / (scales + len(base) * scales.sum() / counts.sum())
        second_moments = (standard_squares + len(base) * TAIL_SCALES**2) / (counts + len(base))
        stds = np.sqrt(np.maximum(second_moments - means**2, TAIL_SCALES**2 / 4))
        means += residuals.sum() / scales.sum() - weights @ means
        log_scale, log_factors = -np.log(base).mean() / 2, -np.log(factors).mean(axis=0) / 2
        moments = scales.sum() / counts.sum(), squares.sum() / counts.sum() + _LEAST_VARIANCE
        return NoiseShape(weights, means, stds, log_scale, *moments, log_factors)

    def _draw_factors(self, energy: Array, halves: Array, random: np.random.Generator) -> None:
        """Each column's stiffness with its factors integrated out, then the factors, which are conjugate."""
        xp, n_bins = namespace(energy), self.factors.shape[1]
        functions, stiffness = scipy_module("special", xp), self._stiffness[:, None]
        shapes = stiffness + xp.stack([group_sums(bins, halves, n_bins) for bins in self.bins])[:, None]
        log_odds = functions.gammaln(shapes) - functions.gammaln(stiffness) + stiffness * xp.log(stiffness)
        log_odds = log_odds.sum(axis=2)
        log_odds += move(random.gumbel(size=log_odds.shape), xp)
        uniform = move(random.random(self.factors.shape), xp)
        gamma = functions.gammaincinv(_CONCENTRATION + halves.sum(), random.random())
        change = gamma / (_RATE * self.base + energy.sum())
        self.base, ratio = self.base * change, xp.full(len(energy), 1.0) * change
        for p, bins in enumerate(self.bins):
            bins = bins.astype(np.intp)
            rates = stiffness + group_sums(bins, energy * ratio, n_bins) / self.factors[p]
            choice = (log_odds[p] - (shapes[p] * xp.log(rates)).sum(axis=1)).argmax()
            factors = functions.gammaincinv(shapes[p, choice], uniform[p]) / rates[choice]
            ratio *= (factors / self.factors[p])[bins]
            self.factors[p] = factors
        self.precision *= ratio
