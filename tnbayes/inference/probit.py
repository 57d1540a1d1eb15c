"""The likelihood of a class: `P(y = 1) = Phi(f / LATENT_STD)`. With more than two classes, each has its own f.

Given a latent response `f + LATENT_STD * noise` whose sign is the class, the model is a regression with known noise
(Albert and Chib 1993). So a sampler needs nothing but another kind of noise.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from tnbayes.backend import Array, Stream, namespace, scipy_module, to_numpy
from tnbayes.fitting import History
from tnbayes.inference.base import Fit, Problem
from tnbayes.inference.diagnostics import effective_sample_size, r_hat
from tnbayes.inference.noise import ConstantNoise
from tnbayes.inference.sampler import Sampler

LATENT_STD = 0.3  # the priors suit an f of about unit size, which then reaches a probability of 0.999
_DRAWS = 200  # of f, behind each probability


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


class ClassFits:
    """Each class against the rest; of two classes, only the second.

    `problem.y` holds class numbers. `run` gets a problem whose targets are -1 and 1, and whose noise is "probit".
    """

    def __init__(self, run: Callable[[Problem], Fit], problem: Problem, n_classes: int) -> None:
        self._stream, self.fits = problem.stream.at(purpose=3), []
        for label in range(n_classes) if n_classes > 2 else [1]:
            stream = Stream.from_seed(problem.stream.at(purpose=7, step=label).host())
            self.fits.append(run(replace(problem, y=2.0 * (problem.y == label) - 1, noise="probit", stream=stream)))
        self.row_cost = sum(fit.row_cost for fit in self.fits)
        self.row_size = max(fit.row_size for fit in self.fits) + 2 * _DRAWS
        histories = [fit.history for fit in self.fits]
        worst = max(histories, key=lambda history: (not history.converged, history.n_iter))
        self.history: History = replace(worst, n_iter=max(history.n_iter for history in histories))

    def probabilities(self, x: Array) -> Array:
        """(n, classes), averaged over the posterior. None is exactly 0."""
        xp, chances = namespace(x), []
        f, cdf = xp.empty((_DRAWS, len(x))), scipy_module("special", xp).ndtr
        for fit in self.fits:
            fit.sample(x, self._stream, f)
            chances += [cdf(sign / LATENT_STD * f).mean(axis=0) for sign in ([1] if len(self.fits) > 1 else [-1, 1])]
        stacked = xp.stack(chances, axis=1) + 1e-12
        return stacked / stacked.sum(axis=1, keepdims=True)
