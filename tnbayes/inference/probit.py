"""The likelihood of a class: `P(y = 1) = Phi(f / LATENT_STD)`. With more than two classes, each has its own f.

Given a latent response `f + LATENT_STD * noise` whose sign is the class, the model is a regression with known noise
(Albert and Chib 1993). So a sampler needs nothing but another kind of noise.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from tnbayes.backend import Array, Stream, namespace, scipy_module, to_numpy
from tnbayes.inference.diagnostics import effective_sample_size, r_hat
from tnbayes.inference.noise import ConstantNoise
from tnbayes.inference.sampler import Sampler

LATENT_STD = 0.3  # the priors suit an f of about unit size, which then reaches a probability of 0.999


class ProbitNoise(ConstantNoise):
    """Its `update` redraws `latent` in place. A sampler takes that array as its target.

    A row of weight w stands for w copies, so its response gets the mean and the variance of the average of theirs.
    That is exact at w = 1.
    """

    def __init__(self, row_weights: Array, signs: Array) -> None:
        super().__init__(row_weights, LATENT_STD**2)
        self._signs, self.latent = signs, LATENT_STD * signs

    def update(self, residual: Array, random: np.random.Generator, stream: Stream) -> None:
        xp, f = namespace(residual), self.latent - residual
        lower = -self._signs * f / LATENT_STD
        mean = math.sqrt(2 / math.pi) / scipy_module("special", xp).erfcx(lower / math.sqrt(2))
        noise = mean + (stream.truncated_normal(lower) - mean) / xp.sqrt(self.row_weights)
        self.latent[...] = f + LATENT_STD * self._signs * noise


def diagnose_classes(samplers: Sequence[Sampler]) -> dict[str, np.ndarray]:
    """As `gibbs_fit.diagnose`, for the probability. Far from the boundary, f may wander and change nothing."""
    xp = samplers[0].chain.design.xp
    f = to_numpy(xp.stack([xp.stack([draw.probe.sum(axis=1) for draw in sampler.draws]) for sampler in samplers]))
    chances = ndtr(f.astype(np.float64) / LATENT_STD)
    size, mean = effective_sample_size(chances), chances.mean(axis=(0, 1))
    error = np.sqrt(chances.var(axis=(0, 1)) / size / (mean * (1 - mean) + 1e-12))
    return {"r_hat": r_hat(chances), "effective_sample_size": size, "monte_carlo_error": error}
