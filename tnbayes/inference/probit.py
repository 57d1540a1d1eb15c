"""The likelihood of a class: `P(y = 1) = Phi(f / LATENT_STD)`. With more than two classes, each has its own f.

Given a latent response `f + LATENT_STD * noise` whose sign is the class, the model is a regression with known noise
(Albert and Chib 1993). So a sampler needs nothing but another kind of noise.
"""

import math
import operator
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from tnbayes.backend import Array, Stream, namespace, scipy_module, to_numpy
from tnbayes.backend.shards import each, first_rows
from tnbayes.inference.diagnostics import effective_sample_size, r_hat
from tnbayes.inference.noise import ConstantNoise, Targets
from tnbayes.inference.sampler import Sampler

LATENT_STD = 0.3  # the priors suit an f of about unit size, which then reaches a probability of 0.999


class ProbitNoise(ConstantNoise):
    """The targets are -1 and 1, and `update` redraws the response.

    A row of weight w stands for w copies, so its response gets the mean and the variance of the average of theirs.
    That is exact at w = 1.
    """

    def __init__(self, rows: Targets) -> None:
        super().__init__(rows, LATENT_STD**2, is_known=True)
        self.response = each(operator.mul, rows.y, LATENT_STD)

    def residual(self, y: Array, f: Array) -> Array:
        return each(_from_expected_sign, y, f)

    def update(self, rows: Targets, f: Array, residual: Array, stream: Stream) -> None:
        self.response = each(_draw_response, f, rows.y, rows.weights, stream, first_rows(f))


def inverse_mills_ratio(lower: Array) -> Array:
    """The mean of a standard normal value above a bound."""
    return math.sqrt(2 / math.pi) / scipy_module("special", namespace(lower)).erfcx(lower / math.sqrt(2))


def _from_expected_sign(signs: Array, f: Array) -> Array:
    return signs - scipy_module("special", namespace(f)).erf(f / (LATENT_STD * math.sqrt(2)))


def _draw_response(f: Array, signs: Array, weights: Array, stream: Stream, first: int) -> Array:
    xp, lower = namespace(f), -signs * f / LATENT_STD
    mean = inverse_mills_ratio(lower)
    return f + LATENT_STD * signs * (mean + (stream.truncated_normal(lower, start=first) - mean) / xp.sqrt(weights))


def diagnose_classes(samplers: Sequence[Sampler]) -> dict[str, np.ndarray]:
    """As `gibbs_fit.diagnose`, for the probability. Far from the boundary, f may wander and change nothing."""
    xp = samplers[0].chain.design.xp
    f = to_numpy(xp.stack([xp.stack([draw.probe.sum(axis=1) for draw in sampler.draws]) for sampler in samplers]))
    chances = ndtr(f.astype(np.float64) / LATENT_STD)
    size, mean = effective_sample_size(chances), chances.mean(axis=(0, 1))
    error = np.sqrt(chances.var(axis=(0, 1)) / size / (mean * (1 - mean) + 1e-12))
    return {"r_hat": r_hat(chances), "effective_sample_size": size, "monte_carlo_error": error}
