"""Gibbs sampling: its settings, and when it stops. docs/mathematics.md states the model."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from tnbayes import checks
from tnbayes.backend import Array, move, namespace, to_numpy
from tnbayes.backend.switch import for_sorting
from tnbayes.features import FeatureMap, Spline
from tnbayes.fitting import History, progress_bar
from tnbayes.inference.base import Inference, Problem
from tnbayes.inference.chain import Chain, Priors
from tnbayes.inference.copies import merge_copies
from tnbayes.inference.design import Design
from tnbayes.inference.ensemble import STAGES, Ensemble, Plan
from tnbayes.inference.gibbs_fit import GibbsFit, diagnose
from tnbayes.inference.probit import diagnose_classes

_FEW_VALUES = 25_000  # a table with fewer gets four chains
_FEW_COPIES = 0.01  # a smaller share of the rows does no harm, and is not worth a second table in memory


class Gibbs(Inference):
    """Draws from the posterior, by sweeps that draw each factor from its exact conditional.

    Args:
        n_chains: None is four on tables of up to 25,000 values, and two on larger ones.
        warm_up: the sweeps that are discarded, during which the rank adapts. It lengthens while the rank grows. As many
            are then sampled, and that number doubles until the chains have converged.
        max_iter: the most sweeps of a chain, warm-up included.
        tol: the chains have converged when the Monte Carlo error of the predicted mean is at most this share of the
            predictive standard deviation, in root mean square over 256 training rows.
        n_draws: about how many draws are kept, over all chains.
    """

    _fit_type = GibbsFit

    def __init__(
        self,
        *,
        n_chains: int | None = None,
        warm_up: int = 100,
        max_iter: int = 1000,
        tol: float = 0.25,
        n_draws: int = 200,
    ) -> None:
        self.n_chains = n_chains
        self.warm_up = warm_up
        self.max_iter = max_iter
        self.tol = tol
        self.n_draws = n_draws

    def default_features(self, n_columns: int) -> FeatureMap:
        return Spline()

    def run(self, problem: Problem) -> GibbsFit:
        is_probit = problem.noise == "probit"
        problem, merged_into = (problem, slice(None)) if is_probit else _without_copies(problem)
        automatic = 4 if problem.x.size <= _FEW_VALUES else 2
        n_chains = automatic if self.n_chains is None else checks.integer("n_chains", self.n_chains)
        max_iter, tol = checks.integer("max_iter", self.max_iter, 10), checks.positive("tol", self.tol)
        warm_up = min(checks.integer("warm_up", self.warm_up, STAGES), max_iter // 2)
        per_chain = max(4, checks.integer("n_draws", self.n_draws) // n_chains)
        with progress_bar(2 * warm_up * n_chains, "sweep", problem.verbose) as bar, np.errstate(all="ignore"):
            chains = Ensemble(problem, self._plan(problem, per_chain), n_chains, bar)
            chains.warm_up(warm_up // STAGES, max_iter // 2)
            n_sweeps, sampled, thinning = warm_up, 0, max(1, warm_up // per_chain)
            while True:
                chains.advance(n_sweeps, thinning)
                sampled += n_sweeps
                traces = (diagnose_classes if is_probit else diagnose)(chains.samplers)
                error = math.sqrt(np.mean(traces["monte_carlo_error"] ** 2))
                if error <= tol or chains.done + sampled > max_iter:
                    break
                n_sweeps = sampled
                if len(chains.samplers[0].draws) >= per_chain:
                    thinning *= 2
                    for sampler in chains.samplers:
                        sampler.draws = sampler.draws[1::2]
        reason = f"The Monte Carlo error of the predicted mean is {error:.2f} of the predictive spread."
        if error > tol:
            reason += f" That is above tol={tol:g}, after {chains.done} sweeps. Raise max_iter or tol."
        squares = np.array([to_numpy(chains.xp.stack(sampler.errors)) for sampler in chains.samplers])
        history = History(chains.done, error <= tol, reason, {**traces, "squared_error": chains.scale**2 * squares})
        fit = self._fit_type(chains.samplers, problem, chains.bins, chains.centre, chains.scale, history)
        fit.wild_rows = np.flatnonzero(to_numpy(chains.samplers[0].counted)[merged_into] == 0)
        return fit

    def _plan(self, problem: Problem, n_draws: int) -> Plan:
        (n_rows, n_columns), maps, dims = problem.x.shape, problem.maps, [m.dim_ for m in problem.maps]
        # With the intercept, these ranks fill whole vectors. A table that may need more than 31 starts lower, to
        # learn what a doubling gains.
        largest = problem.rank or max(31, math.isqrt(n_rows) // 2)
        rank = problem.rank or (31 if largest < 63 else 15)

        def build(x: Array) -> Callable[..., Chain]:
            return partial(Chain, Design(x, maps, namespace(x), problem.dtype), Priors(maps, namespace(x)))

        work = rank**2 * (n_rows + 3 * rank * float(np.mean(dims))), n_rows * n_columns * rank**2
        n_bytes = Design.bytes_needed(n_rows, maps, rank) + 24 * n_draws * n_columns * max(dims) * rank
        return Plan(rank, largest, *work, n_bytes, "Lower the rank, the features' dim or n_draws.", build)


def _without_copies(problem: Problem) -> tuple[Problem, np.ndarray | slice]:
    """The problem with copies merged into one row of their summed weight, and each row's place in it."""
    sources = merge_copies(for_sorting(problem.x), problem.y)
    if np.mean(sources != np.arange(len(sources))) < _FEW_COPIES:
        return problem, slice(None)
    kept, place = np.unique(sources, return_inverse=True)
    x, weights = problem.x[move(kept, namespace(problem.x))], np.bincount(place, problem.row_weights)
    return replace(problem, x=x, y=problem.y[kept], row_weights=weights / weights.mean()), place
