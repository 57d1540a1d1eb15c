"""Gibbs sampling: its settings, and when it stops. docs/mathematics.md states the model."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tnbayes import checks
from tnbayes.backend import Array, namespace, to_numpy
from tnbayes.features import FeatureMap, Spline
from tnbayes.fitting import History, progress_bar
from tnbayes.inference.base import Inference, Problem
from tnbayes.inference.chain import Chain, Priors
from tnbayes.inference.copies import without_copies
from tnbayes.inference.design import Design
from tnbayes.inference.ensemble import STAGES, Ensemble, Plan
from tnbayes.inference.gibbs_fit import GibbsFit, diagnose
from tnbayes.inference.probit import diagnose_classes
from tnbayes.inference.sampler import Sampler
from tnbayes.inference.sharded_design import design_of

_FEW_VALUES = 25_000  # a table with fewer gets four chains
_LEAST_ROW_WORK = 700  # multiply-adds that take as long as fetching a row
_COLUMN_BYTES, _FEWEST_DRAWS, _MOST_DRAWS = 10**6, 48, 200


class Gibbs(Inference):
    """Draws from the posterior, by sweeps that draw each factor from its exact conditional.

    Args:
        n_chains: None is four on tables of up to 25,000 values, and two on larger ones.
        warm_up: the sweeps that are discarded, during which the rank adapts. It lengthens while the rank grows. Half as
            many are then sampled, and that number doubles until the chains have converged.
        max_iter: the most sweeps of a chain, warm-up included.
        tol: the chains have converged when the Monte Carlo error of the predicted mean is at most this share of the
            predictive standard deviation, in root mean square over 256 training rows.
        n_draws: about how many draws are kept, over all chains. Sampling lengthens to give them. None keeps
            those of the usual length, thinned to 1 MB a column over all targets or classes, but to no fewer than 48.
    """

    _fit_type = GibbsFit

    def __init__(
        self,
        *,
        n_chains: int | None = None,
        warm_up: int = 100,
        max_iter: int = 1000,
        tol: float = 0.25,
        n_draws: int | None = None,
    ) -> None:
        self.n_chains = n_chains
        self.warm_up = warm_up
        self.max_iter = max_iter
        self.tol = tol
        self.n_draws = n_draws

    def default_features(self, n_columns: int) -> FeatureMap:
        return Spline()

    def run(self, problem: Problem) -> GibbsFit:
        """The rows may be `Sharded`."""
        is_probit = problem.noise == "probit"
        problem, merged_into = (problem, None) if is_probit else without_copies(problem)
        automatic = 4 if len(problem.x) * len(problem.maps) <= _FEW_VALUES else 2
        n_chains = automatic if self.n_chains is None else checks.integer("n_chains", self.n_chains)
        max_iter, tol = checks.integer("max_iter", self.max_iter, 10), checks.positive("tol", self.tol)
        warm_up = min(checks.integer("warm_up", self.warm_up, STAGES), max_iter // 2)
        n_draws = _MOST_DRAWS if self.n_draws is None else checks.integer("n_draws", self.n_draws)
        per_chain = max(4, n_draws // n_chains)

        def diagnosis() -> History:
            traces = (diagnose_classes if is_probit else diagnose)(chains.samplers)
            error, n_sweeps = math.sqrt(np.mean(traces["monte_carlo_error"] ** 2)), len(chains.samplers[0].errors)
            reason = f"The Monte Carlo error of the predicted mean is {error:.2f} of the predictive spread."
            if error > tol:
                reason += f" That is above tol={tol:g}, after {n_sweeps} sweeps. Raise max_iter or tol."
            return History(n_sweeps, error <= tol, reason, traces)

        def result(history: History) -> GibbsFit:
            squares = np.array([to_numpy(chains.xp.stack(sampler.errors)) for sampler in chains.samplers])
            history.traces["squared_error"] = chains.target.scale**2 * squares
            n_kept = per_chain if self.n_draws else _within_budget(chains.samplers, problem, per_chain)
            fit, wild = self._fit_type(chains, problem, n_kept, history), chains.verdicts.wild
            fit.wild_rows = wild if merged_into is None else np.flatnonzero(np.isin(merged_into, wild))
            return fit

        with (
            progress_bar(3 * warm_up // 2 * n_chains, "sweep", problem.verbose) as bar,
            problem.task.loop("sweep", max_iter, lambda: result(diagnosis()) if chains.can_stop else None),
            np.errstate(all="ignore"),
        ):
            chains = Ensemble(problem, self._plan(problem, per_chain), n_chains, bar)
            chains.warm_up(warm_up // STAGES, max_iter // 2)
            if not chains.n_sampled:
                wanted = max(warm_up // 2, STAGES, per_chain if self.n_draws else 0)
                chains.n_sampled = min(wanted, max_iter - chains.n_warm_up)
                chains.thinning = max(1, chains.n_sampled // per_chain)
            while True:
                chains.advance()
                history = diagnosis()
                if history.converged or problem.task.is_stopped or chains.n_sweeps + chains.n_sampled > max_iter:
                    break
                chains.n_sampled *= 2
                if len(chains.samplers[0].draws) >= per_chain:
                    chains.thinning *= 2
                    for sampler in chains.samplers:
                        sampler.draws = sampler.draws[1::2]
        problem.checkpoint.offer(chains.progress, is_last=True)
        return result(history)

    def _plan(self, problem: Problem, n_draws: int) -> Plan:
        n_rows, n_columns, maps, dims = len(problem.x), len(problem.maps), problem.maps, [m.dim_ for m in problem.maps]
        # With the intercept, these ranks fill whole vectors. A table that may need more than 31 starts lower, to
        # learn what a doubling gains. A class tells less of f than a number does.
        if problem.rank:
            rank = largest = problem.rank
        elif problem.noise == "probit":
            rank, largest = 15, math.isqrt(n_rows) // 8
        else:
            largest = max(31, math.isqrt(n_rows) // 2)
            rank = 31 if largest < 63 else 15

        def build(x: Array) -> Callable[..., Chain]:
            return partial(Chain, design_of(x, maps, problem.dtype, rank), Priors(maps, namespace(x)))

        work = n_rows * max(rank**2, _LEAST_ROW_WORK) + 3 * rank**3 * float(np.mean(dims)), n_rows * n_columns * rank**2
        n_bytes = Design.bytes_needed(n_rows, maps, rank) + 24 * n_draws * n_columns * max(dims) * rank
        return Plan(rank, largest, *work, n_bytes, "Lower the rank, the features' dim or n_draws.", build)


def _within_budget(samplers: list[Sampler], problem: Problem, most: int) -> int:
    """How many draws each chain may leave."""
    size = max(sampler.chain.shift[:, :, 1:].size for sampler in samplers)
    n_bytes = problem.n_outputs * len(samplers) * size * problem.dtype.itemsize
    return min(most, max(_COLUMN_BYTES * len(problem.maps) // n_bytes, 4, _FEWEST_DRAWS // len(samplers)))
