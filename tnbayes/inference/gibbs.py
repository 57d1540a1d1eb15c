"""Gibbs sampling: the chains, their warm-up and when they stop. docs/mathematics.md states the model."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tnbayes import checks
from tnbayes.backend import move, namespace, require_memory, select, to_numpy
from tnbayes.features import FeatureMap, Spline
from tnbayes.fitting import History, progress_bar
from tnbayes.inference.base import Inference, Problem
from tnbayes.inference.chain import Chain, Priors
from tnbayes.inference.copies import merge_copies
from tnbayes.inference.design import Design
from tnbayes.inference.gibbs_fit import GibbsFit, diagnose
from tnbayes.inference.noise import Bins, ConstantNoise, VaryingNoise
from tnbayes.inference.sampler import Sampler
from tnbayes.inference.wild import Target, confirm_wild

_GAIN = 0.88  # the rank doubles again only if the last doubling cut the mean absolute residual to this share
_STAGES = 5  # of the warm-up
_FEW_VALUES = 25_000  # a table with fewer gets four chains
_THREAD_WORK = 2e6  # multiply-adds
_PROBE_ROWS = 256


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
        problem, merged_into = _without_copies(problem)
        automatic = 4 if problem.x.size <= _FEW_VALUES else 2
        n_chains = automatic if self.n_chains is None else checks.integer("n_chains", self.n_chains)
        max_iter, tol = checks.integer("max_iter", self.max_iter, 10), checks.positive("tol", self.tol)
        warm_up = min(checks.integer("warm_up", self.warm_up, _STAGES), max_iter // 2)
        per_chain = max(4, checks.integer("n_draws", self.n_draws) // n_chains)
        with progress_bar(2 * warm_up, "sweep", problem.verbose) as bar, np.errstate(all="ignore"):
            chains = _Chains(problem, n_chains, per_chain, bar)
            chains.warm_up(warm_up // _STAGES, max_iter // 2)
            n_sweeps, sampled, thinning = warm_up, 0, max(1, warm_up // per_chain)
            while True:
                chains.advance(n_sweeps, thinning)
                sampled += n_sweeps
                traces = diagnose(chains.samplers)
                error = math.sqrt(np.mean(traces["monte_carlo_error"] ** 2))
                if error <= tol or chains.done + sampled > max_iter:
                    break
                n_sweeps = sampled
                if len(chains.samplers[0].draws) >= per_chain:
                    thinning *= 2
                    for sampler in chains.samplers:
                        sampler.draws = sampler.draws[1::2]
        reason = f"The Monte Carlo error of the predicted mean is {error:.2f} of the predictive spread"
        reason += (
            "." if error <= tol else f", above tol={tol:g}, after {chains.done} sweeps. Raise max_iter or n_chains."
        )
        traces["squared_error"] = chains.scale**2 * np.array(
            [to_numpy(chains.xp.stack(s.errors)) for s in chains.samplers]
        )
        history = History(chains.done, error <= tol, reason, traces)
        fit = GibbsFit(chains.samplers, problem, chains.bins, chains.centre, chains.scale, history)
        fit.wild_rows = np.flatnonzero(to_numpy(chains.samplers[0].counted)[merged_into] == 0)
        return fit


def _without_copies(problem: Problem) -> tuple[Problem, np.ndarray]:
    """The problem with copies merged into one row of their summed weight, and each row's place in it."""
    kept, place = np.unique(merge_copies(problem.x, problem.y), return_inverse=True)
    if len(kept) < len(place):
        x, weights = problem.x[move(kept, namespace(problem.x))], np.bincount(place, problem.row_weights)
        problem = replace(problem, x=x, y=problem.y[kept], row_weights=weights / weights.mean())
    return problem, place


class _Chains:
    """The chains of one fit, which advance side by side. They work on the target in robust units."""

    def __init__(self, problem: Problem, n_chains: int, n_draws: int, bar: Any) -> None:
        self._problem, self._bar, self.done, (n_rows, n_columns) = problem, bar, 0, problem.x.shape
        # With the intercept, these ranks fill whole vectors. A table that may need more than 31 starts lower, to
        # learn what a doubling gains.
        self._largest_rank, self._error_before_doubling = problem.rank or max(31, math.isqrt(n_rows) // 2), math.inf
        rank = problem.rank or (31 if self._largest_rank < 63 else 15)
        dims = [feature_map.dim_ for feature_map in problem.maps]
        self.xp = xp = select(n_rows * n_columns * rank**2, problem.x)
        # Threads only fight over the GIL if a factor is quickly drawn. CuPy's current device is per thread.
        self._in_threads = xp is np and rank**2 * (n_rows + 3 * rank * np.mean(dims)) > _THREAD_WORK
        n_bytes = Design.bytes_needed(n_rows, problem.maps, rank, xp) + 24 * n_draws * n_columns * max(dims) * rank
        require_memory(n_chains * n_bytes, xp, "This fit", "Lower the rank, the features' dim or n_draws.")

        varies = problem.noise in ("auto", "varying")
        target = Target.of(problem.y) if varies else Target()
        self.centre, self.scale = target.centre, target.scale
        y, weights = move((problem.y - self.centre) / self.scale, xp), move(problem.row_weights, xp)
        design, priors = Design(problem.x, problem.maps, xp, problem.dtype), Priors(problem.maps, xp)
        self.bins = Bins(problem.x) if varies else None
        if self.bins:
            self._row_bins = self.bins(move(problem.x, xp))
        probe_rows = move(problem.stream.host().permutation(n_rows)[:_PROBE_ROWS], xp)
        self.samplers = []
        for index in range(n_chains):
            stream = problem.stream.at(chain=index + 1)
            noise: ConstantNoise | VaryingNoise
            if self.bins:
                noise = VaryingNoise(weights, self._row_bins, y, target)
            else:
                noise = ConstantNoise(weights, None if isinstance(problem.noise, str) else problem.noise**2)
            chain = Chain(design, priors, rank, problem.workers.share(n_chains), stream.host())
            self.samplers.append(Sampler(chain, noise, y, probe_rows, stream))

    def warm_up(self, stage_length: int, limit: int) -> None:
        """All chains start with varying noise, which withstands wild targets. After two stages, half change over."""
        stage, n_stages, adapts = 0, _STAGES, self._problem.rank is None
        while (stage := stage + 1) <= n_stages:
            self.advance(stage_length)
            if self.bins and stage < n_stages:
                self._set_wild_rows_aside(change_over=stage >= 2 and self._problem.noise == "auto")
            if adapts and 2 <= stage <= min(n_stages, limit // stage_length) - 2 and self._grow():
                n_stages = min(max(n_stages, stage + 3), limit // stage_length)
            if adapts and stage == n_stages - 1:
                for sampler in self.samplers:
                    sampler.prune()

    def advance(self, n_sweeps: int, thinning: int = 0) -> None:
        """Run every chain on, and keep each `thinning`-th draw."""
        self._bar.total = max(self._bar.total, self.done + n_sweeps)
        each = self._problem.workers.map if self._in_threads else map
        list(each(partial(self._run, n_sweeps, thinning), self.samplers))
        self.done += n_sweeps
        if not math.isfinite(float(sum(sampler.errors[-1] for sampler in self.samplers))):
            raise FloatingPointError("A chain diverged. Use a bounded feature map, and float64 if you did not.")

    def _run(self, n_sweeps: int, thinning: int, sampler: Sampler) -> None:
        with np.errstate(all="ignore"):  # a divergence is reported by `advance`
            for sweep in range(1, n_sweeps + 1):
                if self._problem.workers.is_interrupted:
                    return
                sampler.sweep(keep=thinning > 0 and sweep % thinning == 0)
                self._bar.update(1 / len(self.samplers))

    def _grow(self) -> bool:
        """The first chain decides for all. Unlike constant noise, its noise does not reward fitting the tails."""
        judge = self.samplers[0]
        error, has_room = float(judge.counted @ abs(judge.residual)), 2 * judge.chain.rank + 1 <= self._largest_rank
        if not (has_room and error < _GAIN * self._error_before_doubling and judge.is_saturated()):
            return False
        self._error_before_doubling = error
        for sampler in self.samplers:
            sampler.double()
        return True

    def _set_wild_rows_aside(self, change_over: bool) -> None:
        judge, jury = self.samplers[0], [s.noise for s in self.samplers if isinstance(s.noise, VaryingNoise)]
        votes = to_numpy(sum(noise.is_wild / len(jury) for noise in jury))
        wild = confirm_wild(votes > 0.5, to_numpy(judge.residual), to_numpy(self._row_bins))
        counted = move(self._problem.row_weights * ~wild, self.xp)
        for noise in jury:
            noise.wild_density *= move(wild | (votes <= 0.5), self.xp)  # acquitted rows must be fitted
        for index, sampler in enumerate(self.samplers):
            sampler.counted = counted
            if change_over and index % 2:
                # On heavy-tailed targets, Gaussian noise can shrink to nothing while the factors spike at each extreme
                # row. So where the varying noise leaves much unexplained, the constant one must leave half of that.
                sampler.noise = ConstantNoise(counted, least=0.6 * judge.error - 0.03)
                sampler.noise.variance = sampler.error + 1e-12
