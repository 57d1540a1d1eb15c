"""The chains of one fit, and what their warm-up decides: the rank, the kinds of noise, and the wild rows."""

import math
from functools import partial
from typing import Any

import numpy as np

from tnbayes.backend import move, require_memory, select
from tnbayes.inference.base import Problem
from tnbayes.inference.bins import Bins
from tnbayes.inference.chain import Chain, Priors
from tnbayes.inference.design import Design
from tnbayes.inference.noise import ConstantNoise, VaryingNoise
from tnbayes.inference.sampler import Sampler
from tnbayes.inference.wild import Target, confirm_wild

_GAIN = 0.88  # the rank doubles again only if the last doubling cut the mean absolute residual to this share
STAGES = 5  # of the warm-up
_THREAD_WORK = 2e6  # multiply-adds
_PROBE_ROWS = 256


class Ensemble:
    """Chains that advance side by side. They work on the target in robust units."""

    def __init__(self, problem: Problem, n_chains: int, n_draws: int, bar: Any) -> None:
        self._problem, self._bar, self.done, (n_rows, n_columns) = problem, bar, 0, problem.x.shape
        # With the intercept, these ranks fill whole vectors. A table that may need more than 31 starts lower, to
        # learn what a doubling gains.
        self._largest_rank, self._error_before_doubling = problem.rank or max(31, math.isqrt(n_rows) // 2), math.inf
        rank = problem.rank or (31 if self._largest_rank < 63 else 15)
        dims = [feature_map.dim_ for feature_map in problem.maps]
        n_bytes = Design.bytes_needed(n_rows, problem.maps, rank) + 24 * n_draws * n_columns * max(dims) * rank
        self.xp = xp = select(n_rows * n_columns * rank**2, problem.x, n_bytes=n_chains * n_bytes)
        require_memory(n_chains * n_bytes, xp, "This fit", "Lower the rank, the features' dim or n_draws.")
        # Threads only fight over the GIL if a factor is quickly drawn. CuPy's current device is per thread.
        self._in_threads = xp is np and rank**2 * (n_rows + 3 * rank * np.mean(dims)) > _THREAD_WORK

        varies = problem.noise in ("auto", "varying")
        target = Target.of(problem.y) if varies else Target()
        self.centre, self.scale = target.centre, target.scale
        y, weights = move((problem.y - self.centre) / self.scale, xp), move(problem.row_weights, xp)
        x = move(problem.x, xp)
        design, priors = Design(x, problem.maps, xp, problem.dtype), Priors(problem.maps, xp)
        self.bins = Bins(x) if varies else None
        if self.bins:
            self._row_bins = self.bins(x)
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
        stage, n_stages, adapts = 0, STAGES, self._problem.rank is None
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
        self._bar.total = max(self._bar.total, (self.done + n_sweeps) * len(self.samplers))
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
                self._bar.update()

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
        is_suspect = sum(noise.is_wild / len(jury) for noise in jury) > 0.5
        wild = confirm_wild(is_suspect, judge.residual, self._row_bins)
        counted = move(self._problem.row_weights, self.xp) * ~wild
        for noise in jury:
            noise.wild_density *= wild | ~is_suspect  # acquitted rows must be fitted
        for index, sampler in enumerate(self.samplers):
            sampler.counted = counted
            if change_over and index % 2:
                # On heavy-tailed targets, Gaussian noise can shrink to nothing while the factors spike at each extreme
                # row. So where the varying noise leaves much unexplained, the constant one must leave half of that.
                sampler.noise = ConstantNoise(counted, least=0.6 * judge.error - 0.03)
                sampler.noise.variance = sampler.error + 1e-12
