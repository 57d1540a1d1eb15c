"""What is kept of the chains, and predicting from it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tnbayes.backend import Array, Stream, move, namespace, row_blocks, to_numpy
from tnbayes.features.base import windows
from tnbayes.fitting import History
from tnbayes.inference.base import Fit, Problem
from tnbayes.inference.diagnostics import effective_sample_size, r_hat
from tnbayes.inference.noise import Bins, NoiseShape, VaryingNoise
from tnbayes.inference.sampler import Sampler
from tnbayes.kernels import form

_DOUBT = 0.3  # where a chain's variance of f is this share of the target's, its weight in the pool is halved
_MATERIAL_SHARE = 0.01  # of the target's variance, for a component to count towards the rank


class Draws(NamedTuple):
    """S posterior draws, chain by chain. Component 0 is the intercept; those that a chain lacks have weight 0."""

    factors: np.ndarray  # (P, d, 1 + R, S)
    weights: np.ndarray  # (1 + R, S)


class GibbsFit(Fit):
    """The predictive distribution pools the chains. Within one, f is taken as Gaussian, and the noise is added.

    At each row, a chain's weight is inverse to its predictive standard deviation there. It falls further where the
    chain is very unsure of f: between correlated columns there are gaps without data, in which a product of factors
    can run away in one chain and ruin the pooled mean.
    """

    def __init__(
        self,
        samplers: Sequence[Sampler],
        problem: Problem,
        bins: Bins | None,
        centre: float,
        scale: float,
        history: History,
    ) -> None:
        self.history, self._maps, self._bins, self._centre = history, problem.maps, bins, centre
        draws = [draw for sampler in samplers for draw in sampler.draws]
        size = max(len(draw.weights) for draw in draws)
        factors = np.zeros((*draws[0].factors.shape[:2], size, len(draws)), problem.dtype)
        weights = np.zeros((size, len(draws)), problem.dtype)
        for s, draw in enumerate(draws):
            factors[:, :, : len(draw.weights), s] = to_numpy(draw.factors)
            weights[: len(draw.weights), s] = scale * to_numpy(draw.weights)
        self._noises = [_noise_shape(sampler).scaled(scale) for sampler in samplers]
        self.posterior = Draws(factors, weights)
        self._variance = scale**2
        self.rank = problem.rank or max(1, min(_material_rank(sampler) for sampler in samplers))
        self.noise_std = math.sqrt(np.mean([noise.mean_variance for noise in self._noises]))
        self.wild_rows = np.flatnonzero(to_numpy(samplers[0].counted) == 0)
        widths = [feature_map.width_ for feature_map in self._maps]
        self.row_cost, self.row_size = sum(widths) * weights.size, len(widths) * max(widths) + len(draws)

    def predictive(self, x: Array) -> tuple[Array, Array, Array]:
        xp, f, scales = namespace(x), self._values(x).reshape(len(x), len(self._noises), -1), self._noise_scales(x)
        parts = []
        for c, own in enumerate(self._noises):
            mean, variance = f[:, c].mean(axis=1, keepdims=True), f[:, c].var(axis=1, ddof=1, keepdims=True)
            trust = 1 / (variance + _DOUBT * self._variance) / xp.sqrt(variance + scales[c] ** 2 * own.variance)
            mean += scales[c] * own.mean
            # A chain with constant noise, which follows one with varying noise, takes half of its noise from that.
            lenders = {c, c - 1} if own.log_factors is None and self._bins else {c}
            for noise, scale in ((self._noises[i], scales[i]) for i in sorted(lenders)):
                weights, means, stds = move(
                    np.array([noise.weights / len(lenders), noise.means - noise.mean, noise.stds]), xp
                )
                parts.append((trust * weights, mean + scale * means, xp.sqrt(variance + (scale * stds) ** 2)))
        weights, means, stds = (xp.concatenate(part, axis=1) for part in zip(*parts, strict=True))
        return weights / weights.sum(axis=1, keepdims=True), means, stds

    def sample(self, x: Array, stream: Stream, out: Array) -> None:
        """Kept draws in a random order, which repeats only when all have been used."""
        xp = namespace(x)
        chosen = move(np.resize(stream.host().permutation(self.posterior.weights.shape[1]), len(out)), xp)
        for rows in row_blocks(len(x), self.row_size + len(out), xp):
            # The mean of skewed noise belongs to the regression function.
            scales = zip(self._noises, self._noise_scales(x[rows]), strict=True)
            skew = xp.stack([noise.mean * scale for noise, scale in scales], axis=1)
            f = self._values(x[rows]).reshape(len(skew), len(self._noises), -1) + skew
            out[:, rows] = f.reshape(len(skew), -1)[:, chosen].T

    def read_out(self, vectors: np.ndarray, constant: float, stream: Stream) -> tuple[float, float, np.ndarray]:
        factors, weights = self.posterior
        draws = (np.einsum("pk,pkrs->prs", vectors, factors[:, :, 1:]).prod(axis=0) * weights[1:]).sum(axis=0)
        skew = np.repeat([noise.mean * noise.mean_scale for noise in self._noises], len(draws) // len(self._noises))
        draws += constant * (self._centre + weights[0] + skew)
        return draws.mean(), draws.var(ddof=1), draws

    def _values(self, x: Array) -> Array:
        xp, (factors, weights) = namespace(x), self.posterior
        return self._centre + form("draws", xp).evaluate_draws(
            windows(self._maps, x), move(factors, xp), move(weights, xp)
        )

    def _noise_scales(self, x: Array) -> list[Array]:
        bins = self._bins(x) if self._bins else None
        return [noise.scale(x, bins)[:, None] for noise in self._noises]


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
    spread = f.var(axis=(0, 1)) + np.mean([_noise_shape(sampler).mean_variance for sampler in samplers])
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
    total = probe.sum(axis=2).var(axis=1, keepdims=True) + float(sampler.errors[-1])
    return int(np.median((probe.var(axis=1) > _MATERIAL_SHARE * total).sum(axis=1)))
