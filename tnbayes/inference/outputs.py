"""One fit for each output of a model: each of several targets, or each class against the rest."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tnbayes.backend import Array, Stream, namespace, scipy_module
from tnbayes.fitting import History
from tnbayes.inference.base import Fit, Problem
from tnbayes.inference.probit import LATENT_STD

DRAWS = 200  # of f, behind each probability


def fit_each(
    run: Callable[[Problem], Any], problem: Problem, targets: Iterable[tuple[np.ndarray, float | str]]
) -> tuple[list[Any], History]:
    """The fit of each `(y, noise)`, as if it stood alone, and the history of the one that went worst."""
    fits = [run(replace(problem, y=y, noise=noise)) for y, noise in targets]
    histories = [fit.history for fit in fits]
    worst = max(histories, key=lambda history: (not history.converged, history.n_iter))
    return fits, replace(worst, n_iter=max(history.n_iter for history in histories))


def probabilities(fits: Sequence[Fit], x: Array, stream: Stream) -> Array:
    """(n, classes), averaged over the posterior. None is exactly 0. A single fit is of the second of two classes."""
    xp, chances = namespace(x), []
    f, cdf = xp.empty((DRAWS, len(x))), scipy_module("special", xp).ndtr
    for fit in fits:
        fit.sample(x, stream, f)
        chances += [cdf(sign / LATENT_STD * f).mean(axis=0) for sign in ([1] if len(fits) > 1 else [-1, 1])]
    stacked = xp.stack(chances, axis=1) + 1e-12
    return stacked / stacked.sum(axis=1, keepdims=True)
