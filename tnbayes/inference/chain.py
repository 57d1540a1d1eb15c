"""One Markov chain over the factors, the weights and their priors. docs/mathematics.md states the model."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from scipy.linalg import cholesky_banded

from tnbayes.backend import Array, move
from tnbayes.backend.threads import Workers
from tnbayes.features import FeatureMap
from tnbayes.features.base import constant_weights
from tnbayes.kernels import form

N_LEVELS = 24  # of smoothness
_OFFSETS, _OFFSET_SPREAD = np.arange(-6, 7), 3.0  # of a component's level from its column's
_LEVEL_STEPS = np.array([-4, -2, 0, 0, 2, 4, -1, 1])
_MEMORY = -0.7  # the correlation of a factor's draw with its last value, about the conditional's mean
_INTERCEPT_VARIANCE = 100.0
_PINNED = 1e30  # the prior precision that keeps component 0 out of the factors' draws


class Priors:
    """The fixed part of the prior of all columns, padded to one size."""

    def __init__(self, maps: Sequence[FeatureMap], xp: ModuleType) -> None:
        bands = [feature_map.prior_precisions(np.linspace(0, 1, N_LEVELS)) for feature_map in maps]
        self.dims, self.reaches = [band.shape[1] for band in bands], [band.shape[2] for band in bands]
        precisions = np.zeros((len(maps), N_LEVELS, max(self.dims), max(self.reaches)))
        log_dets = np.empty((len(maps), N_LEVELS))
        for p, band in enumerate(bands):
            precisions[p, :, : self.dims[p], : self.reaches[p]] = band
            log_dets[p] = [2 * np.log(cholesky_banded(level.T, lower=True)[0]).sum() for level in band]
        self.precisions, self.log_dets = move(precisions, xp), move(log_dets, xp)  # (P, H, d, reach), (P, H)
        self.mean = move(constant_weights(maps), xp)[:, :, None]  # (P, d, 1)
        self.half_dims = move(np.array(self.dims) / 2, xp)[:, None]


class Chain:
    """The state of a chain, and the sweep that updates it.

    Component 0 is the intercept. For the others, factor `W[p, :, r]` is the constant 1 plus `shift[p, :, r]`, which is
    Gaussian with precision `Q_p(level[p] + offset[p, r]) / variance[p, r]`.
    """

    STATE: tuple[str, ...] = (
        *("shift", "variance", "offset", "column_scale", "level"),
        *("weights", "weight_variance", "weight_scale"),
    )

    def __init__(self, design: Any, priors: Priors, rank: int, workers: Workers, random: np.random.Generator) -> None:
        xp, n_columns = design.xp, len(priors.dims)
        self.design, self.priors, self._workers, self._banded = design, priors, workers, self._solver(xp)
        self._columns, self._offsets = xp.arange(n_columns)[:, None], move(_OFFSETS, xp)
        self.column_scale, self.level = xp.full((n_columns, 1), 0.3 / n_columns), xp.full((n_columns, 1), N_LEVELS // 2)
        self.weight_scale = xp.full(1, 1 / rank)
        self.shift, self.weights = xp.zeros((*priors.mean.shape[:2], 1)), xp.zeros(1)
        self.variance, self.offset = xp.zeros((n_columns, 0)), xp.zeros((n_columns, 0), dtype=np.intp)
        self.weight_variance = xp.zeros(0)
        self.resize(np.arange(0), rank, random)

    @property
    def rank(self) -> int:
        return len(self.weight_variance)

    @property
    def factors(self) -> Array:
        """(P, d, 1 + R)."""
        return self.priors.mean + self.shift

    def resize(self, kept: np.ndarray, n_new: int, random: np.random.Generator) -> None:
        """Keep some components, counted without the intercept, and add new ones, drawn from the prior with weight 0."""
        xp, (n_columns, dim, _) = self.design.xp, self.shift.shape
        kept, with_intercept = move(kept, xp), move(np.r_[0, kept + 1], xp)
        variance, shift = self.column_scale * xp.ones(n_new), xp.zeros((n_columns, dim, n_new))
        size, banded = n_new + -n_new % form("normal_equations", xp).row_padding(np.float64), form("banded", xp)
        for p, (d, reach) in enumerate(zip(self.priors.dims, self.priors.reaches, strict=True) if n_new else ()):
            prior = self.priors.precisions[p, self.level[p], :d, :reach][None] / variance[p, :, None, None]
            root = banded.factorise(xp.zeros((d, size, reach, size)), xp.zeros((d, size)), prior)[0][0]
            shift[p, :d] = banded.substitute(root, move(random.standard_normal((d, n_new)), xp))
        self.shift = xp.concatenate([self.shift[:, :, with_intercept], shift], axis=2)
        self.variance = xp.concatenate([self.variance[:, kept], variance], axis=1)
        self.offset = xp.concatenate([self.offset[:, kept], xp.zeros((n_columns, n_new), dtype=np.intp)], axis=1)
        self.weights = xp.concatenate([self.weights[with_intercept], xp.zeros(n_new)])
        self.weight_variance = xp.concatenate([self.weight_variance[kept], self.weight_scale * xp.ones(n_new)])
        self.rebuild()

    def rebuild(self) -> None:
        """Make the network from the state."""
        self.network = self._network()
        for p, factor in enumerate([*self.factors, self.weights[None]]):
            self.network.set_factor(p, factor)

    def sweep(self, y: Array, row_precision: Array, random: np.random.Generator, *, adapt: bool = True) -> None:
        """Draw the weights, each factor and then, with `adapt`, the priors' parameters. Nothing here synchronises."""
        self._draw_weights(y, row_precision, random)
        self._draw_factors(y, row_precision, random, adapt)
        if adapt:
            self._draw_priors(random)

    def kept(self) -> tuple[Array, ...]:
        """What a draw holds: the factors, the weights, and whatever else a subclass samples."""
        return self.factors, self.weights.copy()

    def weight_equations(self, y: Array, row_precision: Array) -> tuple[Array, Array]:
        """The normal equations for a change to the weights."""
        return self.network.normal_equations(len(self.shift), y, row_precision)

    def _network(self) -> Any:
        return self.design.network(1 + self.rank, self._workers, intercept=True)

    def _solver(self, xp: ModuleType) -> ModuleType:
        """For the network's normal equations."""
        return form("banded", xp)

    def _draw_weights(self, y: Array, row_precision: Array, random: np.random.Generator) -> None:
        xp, p, (band, right) = self.design.xp, len(self.shift), self.weight_equations(y, row_precision)
        prior = 1 / xp.concatenate([xp.full(1, _INTERCEPT_VARIANCE), self.weight_variance])
        root, half, _ = self._banded.factorise(band, right, prior.reshape(1, -1, 1, 1), self.weights[None])
        change = self._banded.substitute(root[0], half[0] + move(random.standard_normal(len(prior)), xp))
        self.weights = self.weights + change[0]
        self.network.set_factor(p, self.weights[None])

    def _draw_factors(self, y: Array, row_precision: Array, random: np.random.Generator, adapt: bool) -> None:
        """Each factor from its Gaussian conditional, after a Metropolis step on its column's scale and level.

        That step has the factor integrated out. Given the factor, they could barely move: most of its weights are
        draws from the prior, and so only confirm the values that they were drawn with.

        Unless it has moved them, the draw is over-relaxed (Adler 1981): it tends to the far side of the conditional's
        mean. That leaves the conditional as it is, and carries the chain further along the posterior's narrow ridges.
        Without `adapt` it is plain: a start that has found nothing yet would only swing from side to side.
        """
        xp, priors, n_columns = self.design.xp, self.priors, len(self.shift)
        # Along the first axis are the present values and, in every other sweep on average, proposed ones.
        n = 1 + (adapt and random.random() < 0.5)
        stretch, step = np.ones((n, n_columns, 1)), np.zeros((n, n_columns, 1), np.intp)
        stretch[1:] = np.exp(random.normal(0, 0.8, (n - 1, n_columns, 1)))
        step[1:] = _LEVEL_STEPS[random.integers(len(_LEVEL_STEPS), size=(n - 1, n_columns, 1))]
        stretch, level = move(stretch, xp), self.level + move(step, xp)
        variance, column_scale = self.variance * stretch, self.column_scale * stretch
        levels = xp.clip(level + self.offset, 0, N_LEVELS - 1)
        log_odds = (0.5 * priors.log_dets[self._columns, levels] - priors.half_dims * xp.log(variance)).sum(axis=2)
        log_odds += xp.where(
            (level >= 0) & (level < N_LEVELS), 0.5 * xp.log(column_scale) - n_columns * column_scale, -np.inf
        )[:, :, 0]
        log_odds[1:] += move(random.standard_exponential(n_columns), xp)  # accepted if it then exceeds the present one
        levels = xp.concatenate([levels[:, :, :1] * 0, levels], axis=2)
        precision = xp.concatenate([xp.full((n, n_columns, 1), _PINNED), 1 / variance], axis=2)[..., None, None]
        memory = np.array([_MEMORY * adapt, 0])[:n]
        noise = move(np.multiply.outer(np.sqrt(1 - memory**2), random.standard_normal(self.shift.shape)), xp)
        stride, choices = move(1 - memory, xp), xp.zeros(n_columns, dtype=np.intp)
        for p, (dim, reach) in enumerate(zip(priors.dims, priors.reaches, strict=True)):
            band, right = self.network.normal_equations(p, y, row_precision, reach)
            prior = priors.precisions[p, levels[:, p], :dim, :reach] * precision[:, p]
            roots, halves, evidence = self._banded.factorise(band, right, prior, self.shift[p, :dim])
            choices[p] = choice = (evidence + log_odds[:, p]).argmax()
            white = noise[choice, p, :dim] + stride[choice] * halves[choice]
            self.shift[p, :dim] += self._banded.substitute(roots[choice], white)
            self.network.set_factor(p, priors.mean[p] + self.shift[p])
        chosen = choices, self._columns[:, 0]
        self.variance, self.column_scale, self.level = variance[chosen], column_scale[chosen], level[chosen]

    def _draw_priors(self, random: np.random.Generator) -> None:
        xp, priors, (n_columns, dim, _) = self.design.xp, self.priors, self.shift.shape
        shift, reach = self.shift[:, :, 1:], priors.precisions.shape[3]
        products = xp.zeros((n_columns, dim, reach, self.rank))
        for j in range(reach):
            products[:, : dim - j, j] = shift[:, : dim - j] * shift[:, j:] * (1 if j else 0.5)
        flat = priors.precisions.reshape(n_columns, N_LEVELS, -1)
        levels = xp.clip(self.level + self._offsets, 0, N_LEVELS - 1)
        # (P, offsets, R). The offsets are drawn with the variances integrated out, and then the variances.
        rate = self.column_scale[:, None] + flat[self._columns, levels] @ products.reshape(n_columns, -1, self.rank)
        log_prior = 0.5 * priors.log_dets[self._columns, levels] - 0.5 * (self._offsets / _OFFSET_SPREAD) ** 2
        log_odds = log_prior[:, :, None] - (1 + priors.half_dims[:, None]) * xp.log(rate)
        choice = (log_odds + move(random.gumbel(size=rate.shape), xp)).argmax(axis=1)
        self.offset = self._offsets[choice]

        def gamma(concentration: np.ndarray | float, shape: tuple[int, ...]) -> Array:
            return move(random.standard_gamma(concentration, shape), xp)

        concentration = 1 + np.array(priors.dims)[:, None] / 2
        self.variance = rate[self._columns, choice, xp.arange(self.rank)] / gamma(concentration, choice.shape)
        inverse_sum = (1 / self.variance).sum(axis=1, keepdims=True)
        self.column_scale = gamma(0.5 + self.rank, (n_columns, 1)) / (n_columns + inverse_sum)
        self.weight_variance = (self.weight_scale + 0.5 * self.weights[1:] ** 2) / gamma(1.5, (self.rank,))
        self.weight_scale = gamma(0.5 + self.rank, (1,)) / (1 + (1 / self.weight_variance).sum())
