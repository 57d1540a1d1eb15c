"""One fit for each output of a model: each of several targets, or each class against the rest."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from tnbayes.backend import Array, Stream, namespace, scipy_module, to_numpy
from tnbayes.backend.shards import first_rows, gathered
from tnbayes.checkpoint import State
from tnbayes.fitting import STOPPED, History, Task
from tnbayes.inference.base import Fit, NoiseChoice, Problem
from tnbayes.inference.gibbs_fit import left_out
from tnbayes.inference.probit import LATENT_STD, inverse_mills_ratio
from tnbayes.inference.variational_fit import VariationalFit

_LEAST_CHANCE = 1e-12
_JUDGED_ROWS = 4096


class Blend(NamedTuple):
    """From each class's chance p against the rest, to probabilities that add up to 1.

    A class gets a share of `p / (1 - p)^sharpness`. At 0, the chances are taken as they are; at 1, as independent
    evidence, given that exactly one class is right. Beyond 1, p is raised to that power too. Each class then gets half
    a row more (Jeffreys's prior): the training rows cannot show that anything is much rarer than one of them.
    """

    sharpness: float
    n_rows: int

    def __call__(self, chances: Array) -> Array:
        shares = (chances + _LEAST_CHANCE) ** max(1, self.sharpness) / (1 - chances + 1e-6) ** self.sharpness
        counts = self.n_rows * shares / shares.sum(axis=1, keepdims=True) + 0.5
        return counts / (self.n_rows + 0.5 * chances.shape[1])


def fit_each(
    run: Callable[[Problem], Any],
    problem: Problem,
    targets: Sequence[Callable[[], tuple[Array, NoiseChoice]]],
    starts: Sequence[State] | None,
    tasks: Sequence[Task],
) -> tuple[list[Any], History]:
    """The fit of each target's `(y, noise)`, and the history of the one that went worst."""
    fits, problem = [], replace(problem, n_outputs=len(targets))
    for k, (target, task) in enumerate(zip(targets, tasks, strict=True)):
        (y, noise), start, checkpoint = target(), starts[k] if starts else None, problem.checkpoint.part(k)
        fits.append(run(replace(problem, y=y, noise=noise, start=start, checkpoint=checkpoint, task=task)))
        if task.is_stopped:
            fits[k].history = replace(fits[k].history, stop_reason=STOPPED)
    histories = [fit.history for fit in fits]
    worst = max(histories, key=lambda own: (not own.converged, own.stop_reason != STOPPED, own.n_iter))
    return fits, replace(worst, n_iter=max(history.n_iter for history in histories))


def probabilities(fits: Sequence[Fit], x: Array, stream: Stream, blend: Blend) -> Array:
    """(n, classes), averaged over the posterior. A single fit is of the second of two classes."""
    xp, chances = namespace(x), []
    cdf = scipy_module("special", xp).ndtr
    for fit in fits:
        if isinstance(fit, VariationalFit):  # in closed form, with f as Gaussian
            _, mean, std = fit.predictive(x)
            margins = (mean / std).T
        else:
            margins = _margins(fit, x, stream)
        chances += [cdf(sign * margins).mean(axis=0) for sign in ([1] if len(fits) > 1 else [-1, 1])]
    return blend(xp.stack(chances, axis=1))


def best_blend(fits: Sequence[Fit], x: Array, y: Array, weights: Array, stream: Stream) -> Blend:
    """That with the least log loss on training rows, each predicted as if it had been left out."""
    blends = [Blend(sharpness, len(x)) for sharpness in np.linspace(0, 1.5, 16).tolist()]
    if len(fits) == 1:
        return blends[0]
    chances, y, weights = gathered(_left_out, fits, x, y, weights, stream, first_rows(x), -(-len(x) // _JUDGED_ROWS))
    return min(blends, key=lambda blend: -weights @ np.log(blend(chances)[np.arange(len(y)), y]))


def _left_out(
    fits: Sequence[Fit], x: Array, y: np.ndarray, weights: np.ndarray, stream: Stream, first: int, step: int
) -> tuple[np.ndarray, ...]:
    x, y, weights = (to_numpy(values[-first % step :: step]) for values in (x, y, weights))
    chances = np.empty((len(y), len(fits)))
    for k, fit in enumerate(fits if len(y) else ()):
        own = _own_chance(fit, x, np.where(y == k, 1, -1), stream)
        chances[:, k] = np.clip(np.where(y == k, own, 1 - own), 0, 1)
    return chances, y, weights


def _own_chance(fit: Fit, x: np.ndarray, signs: np.ndarray, stream: Stream) -> np.ndarray:
    """That of each training row's own side, had the row been left out.

    By importance sampling, it is the harmonic mean over the draws. A variational posterior has too much mass on the
    wrong side for that. There, the row's term is taken out as the Gaussian with the same slope and curvature.
    """
    if not isinstance(fit, VariationalFit):
        return 1 / np.mean(1 / (ndtr(signs * _margins(fit, x, stream)) + _LEAST_CHANCE), axis=0)
    _, mean, std = (part[:, 0] for part in fit.predictive(x))
    slope = inverse_mills_ratio(-(margin := signs * mean / std))
    mean, variance = left_out(margin, 1 - (LATENT_STD / std) ** 2, 1 / (slope + margin), slope * (slope + margin))
    return ndtr(mean / np.sqrt(variance + (LATENT_STD / std) ** 2))


def _margins(fit: Fit, x: Array, stream: Stream) -> Array:
    f = namespace(x).empty((fit.n_draws, len(x)))
    fit.sample(x, stream, f)
    return f / LATENT_STD
