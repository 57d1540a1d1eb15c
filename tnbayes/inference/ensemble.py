"""The chains of one fit, and what their warm-up decides: the rank, the kinds of noise, and the wild rows."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tnbayes.backend import Array, move, require_memory, select
from tnbayes.inference.base import Problem
from tnbayes.inference.bins import Bins
from tnbayes.inference.chain import Chain
from tnbayes.inference.noise import ConstantNoise, VaryingNoise
from tnbayes.inference.probit import ProbitNoise
from tnbayes.inference.sampler import Sampler
from tnbayes.inference.wild import Target, confirm_wild

_GAIN = 0.88  # the rank doubles again only if the last doubling cut the mean absolute residual to this share
STAGES = 5  # of the warm-up
_THREAD_WORK = 2e6  # multiply-adds
_PROBE_ROWS = 256


class Plan(NamedTuple):
    """What a kind of model asks of its chains."""

    first_rank: int
    largest_rank: int
    factor_work: float  # the multiply-adds of drawing one factor
    sweep_work: float  # those of a sweep that a GPU would speed up
    n_bytes: float  # of one chain
    cure: str  # if they do not fit
    build: Callable[
        [Array], Callable[..., Chain]
    ]  # given the table: what makes a chain from a rank, workers and a seed


class Ensemble:
    """Chains that advance side by side. They work on the target in robust units."""

    def __init__(self, problem: Problem, plan: Plan, n_chains: int, bar: Any) -> None:
        self._problem, self._bar, self.done = problem, bar, 0
        self._largest_rank, self._error_before_doubling = plan.largest_rank, math.inf
        self.xp = xp = select(plan.sweep_work, problem.x, n_bytes=n_chains * plan.n_bytes)
        require_memory(n_chains * plan.n_bytes, xp, "This fit", plan.cure)
        # Threads only fight over the GIL if a factor is quickly drawn. CuPy's current device is per thread.
        self._in_threads = xp is np and plan.factor_work > _THREAD_WORK

        varies = problem.noise in ("auto", "varying")
        target = Target.of(problem.y) if varies else Target()
        self.centre, self.scale = target.centre, target.scale
        y, weights = move((problem.y - self.centre) / self.scale, xp), move(problem.row_weights, xp)
        make_chain = plan.build(x := move(problem.x, xp))
        self.bins = Bins(x) if varies else None
        if self.bins:
            self._row_bins = self.bins(x)
        probe_rows = move(problem.stream.host().permutation(len(x))[:_PROBE_ROWS], xp)
        self.samplers = []
        for index in range(n_chains):
            stream = problem.stream.at(chain=index + 1)
            noise: ConstantNoise | VaryingNoise
            if self.bins:
                noise = VaryingNoise(weights, self._row_bins, y, target)
            elif problem.noise == "probit":
                noise = ProbitNoise(weights, y)
            else:
                noise = ConstantNoise(weights, None if isinstance(problem.noise, str) else problem.noise**2)
            chain = make_chain(plan.first_rank, problem.workers.share(n_chains), stream.host())
            response = noise.latent if isinstance(noise, ProbitNoise) else y
            self.samplers.append(Sampler(chain, noise, response, probe_rows, stream))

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
