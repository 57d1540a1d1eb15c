"""One fit for each output of a model."""

from collections.abc import Callable
from dataclasses import replace

from tnbayes.backend import Array, Stream, namespace, scipy_module
from tnbayes.fitting import History
from tnbayes.inference.base import Fit, Problem
from tnbayes.inference.probit import LATENT_STD

_DRAWS = 200  # of f, behind each probability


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
