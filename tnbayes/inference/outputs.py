"""One fit for each output of a model: each of several targets, or each class against the rest."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import log_softmax, ndtr

from tnbayes.backend import Array, Stream, namespace, scipy_module, to_numpy
from tnbayes.backend.shards import first_rows, total
from tnbayes.checkpoint import State
from tnbayes.fitting import History
from tnbayes.inference.base import Fit, Problem
from tnbayes.inference.probit import LATENT_STD

_LEAST_CHANCE = 1e-12
_SHARPNESSES = np.linspace(0, 1, 11)
_JUDGED_ROWS = 4096


def fit_each(
    run: Callable[[Problem], Any],
    problem: Problem,
    targets: Sequence[Callable[[], tuple[Array, float | str]]],
    starts: Sequence[State] | None,
) -> tuple[list[Any], History]:
    """The fit of each target's `(y, noise)`, and the history of the one that went worst."""
    fits = []
    for k, target in enumerate(targets):
        (y, noise), start, checkpoint = target(), starts[k] if starts else None, problem.checkpoint.part(k)
        fits.append(run(replace(problem, y=y, noise=noise, start=start, checkpoint=checkpoint, n_outputs=len(targets))))
    histories = [fit.history for fit in fits]
    worst = max(histories, key=lambda history: (not history.converged, history.n_iter))
    return fits, replace(worst, n_iter=max(history.n_iter for history in histories))


def probabilities(fits: Sequence[Fit], x: Array, stream: Stream, sharpness: float) -> Array:
    """(n, classes), averaged over the posterior. None is exactly 0. A single fit is of the second of two classes.

    Class k against the rest has a chance p. It gets a share of `p / (1 - p)^sharpness`: at 0, the chances are taken as
    they are; at 1, as independent evidence, given that exactly one class is right.
    """
    xp, chances = namespace(x), []
    for fit in fits:
        margins, cdf = _margins(fit, x, stream), scipy_module("special", xp).ndtr
        chances += [cdf(sign * margins).mean(axis=0) for sign in ([1] if len(fits) > 1 else [-1, 1])]
    shares = _shares(xp.stack(chances, axis=1), sharpness)
    return shares / shares.sum(axis=1, keepdims=True)


def best_sharpness(fits: Sequence[Fit], x: Array, y: Array, weights: Array, stream: Stream) -> float:
    """That with the least log loss on training rows, each predicted as if it had been left out."""
    if len(fits) == 1:
        return 0.0
    losses = total(_left_out_losses, fits, x, y, weights, stream, first_rows(x), -(-len(x) // _JUDGED_ROWS))
    return float(_SHARPNESSES[losses.argmin()])


def _left_out_losses(
    fits: Sequence[Fit], x: Array, y: np.ndarray, weights: np.ndarray, stream: Stream, first: int, step: int
) -> np.ndarray:
    """By importance sampling, the chance of a row's own side is then its harmonic mean over the draws."""
    x, y, weights = (to_numpy(values[-first % step :: step]) for values in (x, y, weights))
    chances = np.empty((len(y), len(fits)))
    for k, fit in enumerate(fits if len(y) else ()):
        own = 1 / np.mean(1 / (ndtr(np.where(y == k, 1, -1) * _margins(fit, x, stream)) + _LEAST_CHANCE), axis=0)
        chances[:, k] = np.clip(np.where(y == k, own, 1 - own), 0, 1)
    logs = (log_softmax(np.log(_shares(chances, sharpness)), axis=1) for sharpness in _SHARPNESSES)
    return np.array([-weights @ own[np.arange(len(y)), y] for own in logs])


def _margins(fit: Fit, x: Array, stream: Stream) -> Array:
    f = namespace(x).empty((fit.n_draws, len(x)))
    fit.sample(x, stream, f)
    return f / LATENT_STD


def _shares(chances: Array, sharpness: float) -> Array:
    return (chances + _LEAST_CHANCE) / (1 - chances + 1e-6) ** sharpness
