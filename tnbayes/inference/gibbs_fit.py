"""What is kept of the chains, and predicting from it."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tnbayes.backend import Array, Stream, move, namespace, row_blocks, to_numpy
from tnbayes.backend.shards import each, total
from tnbayes.features.base import windows
from tnbayes.fitting import History
from tnbayes.inference.base import Fit, Problem
from tnbayes.inference.diagnostics import effective_sample_size, r_hat
from tnbayes.inference.ensemble import Ensemble
from tnbayes.inference.noise_shape import NoiseShape
from tnbayes.inference.sampler import Sampler
from tnbayes.inference.varying_noise import VaryingNoise
from tnbayes.kernels import form

_DOUBT = 0.3  # where a chain's variance of f is this share of the target's, its weight in the pool is halved
_BIAS_ROWS = 2**16
_MOST_LEVERAGE = 0.7  # beyond it, f is too far from linear in a target for the formula of `left_out`
_MATERIAL_SHARE = 0.01  # of the target's variance, for a component to count towards the rank


class Draws(NamedTuple):
    """S posterior draws, chain by chain. Components that a chain lacks have weight 0."""

    intercepts: np.ndarray  # (S,)
    weights: np.ndarray  # (R, S)
    factors: np.ndarray  # (P, d, R, S)


class GibbsFit(Fit):
    """The predictive distribution pools the chains. Within one, f is taken as Gaussian, and the noise is added.

    At each row, a chain's weight is inverse to its predictive standard deviation there. It falls further where the
    chain is very unsure of f: between correlated columns there are gaps without data, in which a product of factors
    can run away in one chain and ruin the pooled mean.
    """

    def __init__(self, chains: Ensemble, problem: Problem, n_kept: int, history: History) -> None:
        """Each chain leaves up to `n_kept` draws."""
        samplers, target, x = chains.samplers, chains.target, problem.x
        self.history, self.maps, self._bins, self._scale = history, problem.maps, chains.bins, target.scale
        kept = np.unique(np.linspace(len(samplers[0].draws) - 1, 0, n_kept).round().astype(int))
        self._keep([sampler.draws[i].state for sampler in samplers for i in kept], problem.dtype, target.centre)
        self.n_draws = len(samplers) * len(kept)
        self._noises = [_noise_shape(sampler) for sampler in samplers]
        rows = samplers[0].rows
        if self._bins:
            residuals = each(self._mean_residuals, x, rows.y, target.centre)
            for c in (c for c, noise in enumerate(self._noises) if noise.log_factors is not None):
                own = each(operator.getitem, residuals, c)
                self._noises[c] = self._noises[c].unbiased_by_bin(own, rows.counted, rows.bins)
        self._noises = [noise.scaled(target.scale) for noise in self._noises]
        self.rank = problem.rank or max(1, min(_material_rank(sampler) for sampler in samplers))
        self.noise_scale = math.sqrt(np.mean([noise.mean_variance for noise in self._noises]))
        self._tilt = 0.0
        if problem.noise != "probit":
            precisions = [sampler.noise.row_precision for sampler in samplers if self._bins]
            bias, spread = total(self._bias, x, rows.y, target.centre, max(1, len(x) // _BIAS_ROWS), *precisions)
            self._tilt = float(bias / spread)
        self.state = chains.state()

    def _keep(self, states: list[tuple[Array, ...]], dtype: np.dtype, centre: float) -> None:
        """Set the posterior, and what it costs to predict from it."""
        rank = max(len(state[1]) for state in states) - 1
        factors, weights = (
            np.zeros((*states[0][0].shape[:2], rank, len(states)), dtype),
            np.zeros((1 + rank, len(states))),
        )
        for s, (own_factors, own_weights, *_) in enumerate(states):
            factors[:, :, : len(own_weights) - 1, s] = to_numpy(own_factors[:, :, 1:])
            weights[: len(own_weights), s] = self._scale * to_numpy(own_weights)
        self.posterior = Draws(centre + weights[0], weights[1:], factors)
        widths = [feature_map.width_ for feature_map in self.maps]
        self.row_cost, self.row_size = sum(widths) * weights.size, len(widths) * max(widths) + len(states)

    def predictive(self, x: Array) -> tuple[Array, Array, Array]:
        weights, means, stds = self._pool(self._parts(x))
        return weights, means - self._tilt * (weights * stds).sum(axis=1, keepdims=True), stds

    def _parts(self, x: Array) -> list[tuple[Array, Array, Array]]:
        """For each chain, as columns: the predictive mean, the variance of f, and the noise's scale."""
        f, scales = self._functions(x)
        means, variances = f.mean(axis=2, keepdims=True), f.var(axis=2, ddof=1, keepdims=True)
        return [(means[:, c], variances[:, c], scale[:, None]) for c, scale in enumerate(scales)]

    def _pool(self, parts: list[tuple[Array, Array, Array]]) -> tuple[Array, Array, Array]:
        xp, gaussians = namespace(*parts[0]), []
        for c, (own, (mean, variance, own_scale)) in enumerate(zip(self._noises, parts, strict=True)):
            trust = 1 / (variance / self._scale**2 + _DOUBT) / xp.sqrt(variance + own_scale**2 * own.variance)
            # A chain with constant noise, which follows one with varying noise, takes half of its noise from that.
            lenders = [c - 1, c] if own.log_factors is None and self._bins else [c]
            for noise, scale in ((self._noises[i], parts[i][2]) for i in lenders):
                shape = np.array([noise.weights / len(lenders), noise.means - noise.mean, noise.stds])
                weights, means, stds = move(shape, xp)
                gaussians.append((trust * weights, mean + scale * means, xp.sqrt(variance + (scale * stds) ** 2)))
        weights, means, stds = (xp.concatenate(part, axis=1) for part in zip(*gaussians, strict=True))
        return weights / weights.sum(axis=1, keepdims=True), means, stds

    def sample(self, x: Array, stream: Stream, out: Array) -> None:
        """Kept draws in a random order, which repeats only when all have been used."""
        xp = namespace(x)
        chosen = move(np.resize(stream.host().permutation(self.posterior.weights.shape[1]), len(out)), xp)
        for rows in row_blocks(len(x), self.row_size + len(out), xp):
            out[:, rows] = self._functions(x[rows])[0].reshape(rows.stop - rows.start, -1)[:, chosen].T

    def read_out(self, vectors: np.ndarray, constant: float, stream: Stream) -> tuple[float, float, np.ndarray]:
        intercepts, weights, factors = self.posterior
        draws = (np.einsum("pk,pkrs->prs", vectors, factors).prod(axis=0) * weights).sum(axis=0)
        skew = np.repeat([noise.mean * noise.mean_scale for noise in self._noises], len(draws) // len(self._noises))
        draws += constant * (intercepts + skew)
        return draws.mean(), draws.var(ddof=1), draws

    def _bias(self, x: Array, y: Array, centre: float, step: int, *precisions: Array) -> tuple[float, float]:
        """Two sums over the rows: of the pool's mean less the chains' plain average, and of the pool's spread.

        That average has no bias. The pool has: on skewed targets, the chain that predicts more tends to be less sure,
        and so to get less weight. That is more so at new rows. So with the chains' row precisions, each row is pooled
        as if it had been left out of the fit.
        """
        xp, bias, spread = namespace(y), 0.0, 0.0
        x, y, precisions = x[::step], y[::step], tuple(precision[::step] for precision in precisions)
        for rows in row_blocks(len(y), self.row_size, xp):
            parts = self._parts(move(x[rows], xp))
            bias -= sum(mean.sum() for mean, _, _ in parts) / len(parts)
            for c, precision in enumerate(precisions):
                mean, variance, scale = parts[c]
                residual = centre + self._scale * y[rows, None] - (mean - scale * self._noises[c].mean)
                parts[c] = *left_out(mean, variance, residual, precision[rows, None] / self._scale**2), scale
            weights, means, stds = self._pool(parts)
            bias, spread = bias + (weights * means).sum(), spread + (weights * stds).sum()
        return bias, spread

    def _mean_residuals(self, x: Array, y: Array, centre: float) -> Array:
        """Of each chain's mean f, in the robust units of y: (chains, n)."""
        xp = namespace(y)
        residuals = xp.empty((len(self._noises), len(y)))
        for rows in row_blocks(len(y), self.row_size, xp):
            f = self._values(move(x[rows], xp)).reshape(rows.stop - rows.start, len(residuals), -1)
            residuals[:, rows] = y[rows] - (f.mean(axis=2).T - centre) / self._scale
        return residuals

    def _functions(self, x: Array) -> tuple[Array, tuple[Array, ...]]:
        """The regression function, (n, chains, draws), with the noise's mean; and each chain's noise scale."""
        xp, f = namespace(x), self._values(x).reshape(len(x), len(self._noises), -1)
        bins = self._bins(x) if self._bins else None
        means, scales = zip(*(noise.at(x, bins) for noise in self._noises), strict=True)
        return f + xp.stack(means, axis=1)[:, :, None], scales

    def _values(self, x: Array) -> Array:
        """f under every draw, (n, S)."""
        xp, (intercepts, weights, factors) = namespace(x), self.posterior
        weights = move(weights / self._scale, xp, factors.dtype)  # in units that float32 can hold
        f = form("draws", xp).evaluate_draws(windows(self.maps, x), move(factors, xp), weights)
        return move(intercepts, xp) + self._scale * f


def left_out(mean: Array, variance: Array, residual: Array, precision: Array) -> tuple[Array, Array]:
    """The mean and the variance that f would have at a training row, had that row been left out."""
    leverage = namespace(mean).minimum(variance * precision, _MOST_LEVERAGE)
    return mean - residual * leverage / (1 - leverage), variance / (1 - leverage)


def diagnose(samplers: Sequence[Sampler]) -> dict[str, np.ndarray]:
    """At each probe row: the worst R-hat and the summed sample size of the kinds of chain, and the Monte Carlo error
    of the predicted mean, as a share of the predictive standard deviation. The kinds differ, so each is judged alone.
    """
    f = np.array([_probe(sampler).sum(axis=2) for sampler in samplers])
    is_varying = np.array([isinstance(sampler.noise, VaryingNoise) for sampler in samplers])
    kinds = [f[mask] for mask in (is_varying, ~is_varying) if mask.any()]
    sizes = [effective_sample_size(kind) for kind in kinds]
    error = sum(
        kind.var(axis=(0, 1)) / size * (len(kind) / len(f)) ** 2 for kind, size in zip(kinds, sizes, strict=True)
    )
    spread = f.var(axis=(0, 1)) + np.median([_noise_shape(sampler).mean_variance for sampler in samplers])
    return {
        "r_hat": np.max([r_hat(kind) for kind in kinds], axis=0),
        "effective_sample_size": np.sum(sizes, axis=0),
        "monte_carlo_error": np.sqrt(error / spread),
    }


def _probe(sampler: Sampler) -> np.ndarray:
    """(draws, probe rows, components)."""
    return to_numpy(sampler.chain.design.xp.stack([draw.probe for draw in sampler.draws])).astype(np.float64)


def _noise_shape(sampler: Sampler) -> NoiseShape:
    xp, summaries = sampler.chain.design.xp, [draw.noise for draw in sampler.draws]
    return sampler.noise.shape(*(to_numpy(xp.stack(part)) for part in zip(*summaries, strict=True)))


def _material_rank(sampler: Sampler) -> int:
    probe = _probe(sampler)[-max(1, len(sampler.draws) // 4) :]
    total = probe.sum(axis=2).var(axis=1, keepdims=True) + min(float(sampler.errors[-1]), 1.0)  # outliers aside
    return int(np.median((probe.var(axis=1) > _MATERIAL_SHARE * total).sum(axis=1)))
