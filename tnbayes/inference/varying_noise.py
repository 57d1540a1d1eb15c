"""The Gibbs steps of noise that depends on the inputs, has heavy tails, and allows for wild targets."""

import math
import operator
from typing import Any

import numpy as np
from scipy import special

from tnbayes.backend import Array, Stream, move, namespace, scipy_module
from tnbayes.backend.linalg import group_sums
from tnbayes.backend.shards import each, first_rows, total
from tnbayes.inference.bins import N_BINS, bin_sums, multiplied
from tnbayes.inference.mixture_noise import draw_labels
from tnbayes.inference.noise import CONCENTRATION, FIRST_VARIANCE, LEAST_VARIANCE, RATE, Noise, Targets, gamma_quantile
from tnbayes.inference.noise_shape import NoiseShape

# Student's t as a mixture of Gaussians with these standard deviations, for each of many degrees of freedom.
TAIL_SCALES = np.array([0.5, 0.7, 1.0, 1.45, 2.2, 4.0, 9.0])
WILD = len(TAIL_SCALES)
_DEGREES = 1 / np.linspace(1 / 300, 1 / 2.5, 60)
_BORDERS = np.r_[np.inf, 1 / (TAIL_SCALES[1:] * TAIL_SCALES[:-1]), 0]
_TAIL_WEIGHTS = np.maximum(np.diff(special.gammaincc(_DEGREES[:, None] / 2, _DEGREES[:, None] / 2 * _BORDERS)), 1e-300)

_PRIOR_ROWS = 100  # what Student's t counts for, beside the labels, in the weights of the predictive noise
_WIDEST = 50.0  # scales: no single row widens the predictive noise beyond this

_STIFFNESS = np.geomspace(1, 1e5, 21)  # the concentrations that the gamma prior of a column's bins may have
_WILD_SCALE, _WILD_ODDS = 3.0, 200.0  # a wild target is Cauchy with this scale; a priori, one row in 200 is wild


class VaryingNoise(Noise):
    """Heavy-tailed noise whose precision is a product of one factor per column and bin; or else a wild target.

    Attributes:
        labels: each row's place in `TAIL_SCALES`, or `WILD`.
    """

    STATE = "base", "factors", "tail", "wild_share", "tame_square"
    IS_ROBUST = True

    def __init__(self, rows: Targets, n_columns: int, resolution: float) -> None:
        xp, self._rounding = namespace(rows.y), (resolution / 16) ** 2
        self._scales, self._tails, self._stiffness = (move(a, xp) for a in (TAIL_SCALES, _TAIL_WEIGHTS, _STIFFNESS))
        self._label_weights = move(np.r_[TAIL_SCALES**-2, 0], xp)
        self.factors, self.base = xp.ones((n_columns, N_BINS)), 1 / FIRST_VARIANCE
        self.tail, self.wild_share, self.tame_square = self._tails[12], 1 / _WILD_ODDS, FIRST_VARIANCE
        self.response, self.row_precision = rows.y, each(operator.mul, rows.weights, self.base)
        self.labels = each(_no_labels, rows.y)
        self._precision: tuple[Array, Array] = None, None  # the factors, and their product at each row

    def update(self, rows: Targets, f: Array, residual: Array, stream: Stream) -> None:
        xp, random, n_rows = namespace(residual), stream.at(purpose=8).host(), len(residual)
        # Where targets are rounded or tied, a residual of exactly 0 is no evidence of noise of exactly 0.
        floor = xp.minimum(self._rounding, 0.01 * self.tame_square)
        precision = self.precision(rows)
        squares = each(_standard_squares, residual, precision, floor)
        odds = self.tail / self._scales * (1 - self.wild_share), self._scales, self.wild_share
        self.labels = each(_draw_labels, squares, precision, rows.wild_density, *odds, stream, first_rows(squares))
        squares = each(_times_labels, squares, self._label_weights, self.labels)
        counts, tame_squares, halves = total(_count_labels, self.labels, residual, rows.bins)
        self.tame_square = tame_squares / n_rows

        log_odds = xp.log(self._tails) @ counts[:-1] + move(random.gumbel(size=len(_DEGREES)), xp)
        self.tail = self._tails[log_odds.argmax()]
        wild, tame = (gamma_quantile(a, random.random(), xp) for a in (1 + counts[-1], _WILD_ODDS + counts[:-1].sum()))
        self.wild_share = wild / (wild + tame)
        self._draw_factors(rows.bins, squares, halves, random)
        del squares, precision  # on a large table, they would raise the peak of memory
        precision = each(operator.mul, rows.weights, self.precision(rows))
        self.row_precision = each(_times_labels, precision, self._label_weights, self.labels)

    def precision(self, rows: Targets) -> Array:
        """At each row, before its label and its weight count."""
        if self._precision[0] is not self.factors:
            self._precision = self.factors, each(multiplied, rows.bins, self.factors, self.base)
        return self._precision[1]

    def summary(self, rows: Targets, residual: Array) -> tuple[Array, ...]:
        sums = total(_label_sums, self.labels, rows.counted, residual, self.precision(rows))
        return namespace(residual).ones(()) * self.base, self.factors, self.tail, sums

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
        moments = scales.sum() / counts.sum(), squares.sum() / counts.sum() + LEAST_VARIANCE
        return NoiseShape(weights, means, stds, log_scale, *moments, log_factors)

    def _draw_factors(self, bins: Array, squares: Array, halves: Array, random: np.random.Generator) -> None:
        """The base. Then each column's stiffness with its factors integrated out, and the factors, which are conjugate.

        `squares` are the rows' standardised ones, and `halves` is half the number of tame rows in each bin.
        """
        xp, factors = namespace(halves), self.factors.copy()
        functions, stiffness = scipy_module("special", xp), self._stiffness[:, None]
        shapes = stiffness + halves[:, None]
        log_odds = functions.gammaln(shapes) - functions.gammaln(stiffness) + stiffness * xp.log(stiffness)
        log_odds = log_odds.sum(axis=2)
        log_odds += move(random.gumbel(size=log_odds.shape), xp)
        uniform = move(random.random(factors.shape), xp)
        gamma = gamma_quantile(CONCENTRATION + halves[0].sum(), random.random(), xp)
        for p in range(len(factors)):
            if p:
                squares = each(_rescaled, squares, bins, p - 1, factors[p - 1] / self.factors[p - 1])
            energy = 0.5 * total(_sums_by_bin, squares, bins, p)
            if not p:
                change = gamma / (RATE * self.base + energy.sum())
            rates = stiffness + change * energy / factors[p]
            choice = (log_odds[p] - (shapes[p] * xp.log(rates)).sum(axis=1)).argmax()
            factors[p] = gamma_quantile(shapes[p, choice], uniform[p], xp) / rates[choice]
        self.base, self.factors = self.base * change, factors


def wild_density(y: Array, can_be_wild: bool) -> Array:
    """Like the Gaussians' densities in `_draw_labels`, this one leaves out their 1 / sqrt(2 pi)."""
    return can_be_wild * math.sqrt(2 / math.pi) / _WILD_SCALE / (1 + (y / _WILD_SCALE) ** 2)


def _no_labels(y: Array) -> Array:
    return namespace(y).zeros(len(y), dtype=np.uint8)


def _standard_squares(residual: Array, precision: Array, floor: Any) -> Array:
    squares = namespace(residual).maximum(residual * residual, floor)
    squares += LEAST_VARIANCE
    squares *= precision
    return squares


def _draw_labels(
    squares: Array,
    precision: Array,
    density: Array,
    heights: Array,
    scales: Array,
    wild_share: Any,
    stream: Stream,
    first: int,
) -> Array:
    def wild(rows: slice) -> Array:
        return wild_share * density[rows] / namespace(squares).sqrt(precision[rows])

    return draw_labels(squares, heights, scales, stream, first, wild)


def _times_labels(values: Array, factors: Array, labels: Array) -> Array:
    return multiplied(labels[None], factors[None], values)


def _count_labels(labels: Array, residual: Array, bins: Array) -> tuple[Array, Array, Array]:
    counts, is_tame = group_sums(labels, namespace(labels).ones(len(labels)), WILD + 1), labels < WILD
    return counts, (is_tame * residual) @ residual, bin_sums(bins, 0.5 * is_tame)


def _sums_by_bin(values: Array, bins: Array, p: int) -> Array:
    return group_sums(bins[p], values, N_BINS)


def _rescaled(values: Array, bins: Array, p: int, factors: Array) -> Array:
    return _times_labels(values, factors, bins[p])


def _label_sums(labels: Array, counted: Array, residual: Array, precision: Array) -> Array:
    """A row that is labelled wild but counted joins the widest Gaussian."""
    xp, squares = namespace(residual), residual**2
    labels = xp.minimum(labels, WILD - 1).astype(np.intp)
    terms = 1, precision**-0.5, residual, squares, xp.minimum(squares * precision, _WIDEST**2)
    return xp.stack([group_sums(labels, counted * term, WILD) for term in terms])
