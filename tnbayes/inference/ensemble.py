"""The chains of one fit, and what their warm-up decides: the rank, the kinds of noise, and the wild rows."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tnbayes.backend import Array, move, namespace, to_numpy
from tnbayes.backend.shards import Sharded, beside, each, marginal, total, within
from tnbayes.checkpoint import State, restore, restored, state_of, stored
from tnbayes.inference.base import Problem
from tnbayes.inference.bins import Bins
from tnbayes.inference.chain import Chain
from tnbayes.inference.mixture_noise import MixtureNoise
from tnbayes.inference.noise import ConstantNoise, Noise, Targets
from tnbayes.inference.probit import ProbitNoise
from tnbayes.inference.sampler import Draw, Sampler
from tnbayes.inference.varying_noise import VaryingNoise, wild_density
from tnbayes.inference.wild import Target, Verdicts, judge_suspects
from tnbayes.likelihoods import Mixture

_GAIN = 0.94  # the rank doubles again only if the last doubling cut the mean absolute residual to this share
STAGES = 5  # of the warm-up
_THREAD_WORK = 2e6  # multiply-adds
_PROBE_ROWS = 256
_FARTHEST = 100.0  # the most that a residual counts for in judging a doubling: heavy-tailed noise may leave any


class Plan(NamedTuple):
    """What a kind of model asks of its chains."""

    first_rank: int
    largest_rank: int
    factor_work: float  # the multiply-adds of drawing one factor
    sweep_work: float  # those of a sweep that a GPU would speed up
    n_bytes: float  # of one chain
    cure: str  # if they do not fit
    build: Callable[[Array], Callable[..., Chain]]  # from the table: what makes a chain of a rank, workers and a seed


class Ensemble:
    """Chains that advance side by side. They work on the target in robust units.

    A checkpoint is taken within `advance`, and holds how far `warm_up` and the sampling have come. So a run that goes
    on from one simply makes the same calls again.

    Attributes:
        n_sampled: the sweeps after the warm-up that have been asked for.
        thinning: every so many of them leave a draw.
    """

    _COURSE = "_stage", "_n_stages", "_error_before_doubling", "n_warm_up", "n_sampled", "thinning"

    def __init__(self, problem: Problem, plan: Plan, n_chains: int, bar: Any) -> None:
        self._problem, self._bar, self._largest_rank = problem, bar, plan.largest_rank
        self._stage, self._n_stages, self._error_before_doubling = 1, STAGES, math.inf
        self.n_warm_up = self.n_sampled = self.thinning = 0
        x, start = problem.placed(plan.sweep_work, n_chains * plan.n_bytes, plan.cure), problem.start
        self.xp = xp = namespace(x)
        # Threads only fight over the GIL if a factor is quickly drawn. CuPy's current device is per thread.
        self._in_threads = isinstance(x, Sharded) or (xp is np and plan.factor_work > _THREAD_WORK)

        self.target, self.bins, self.verdicts = Target(), None, Verdicts()
        if problem.noise in ("auto", "varying"):
            self.target = Target(*start["target"]) if start else Target.of(marginal(problem.y))
            self.bins = Bins(start["edges"]) if start else Bins.of(x, len(problem.maps))
        y, weights = beside(each(self.target.standardise, problem.y), x), beside(problem.row_weights, x)
        self._rows = Targets(y, weights, weights, self.bins and each(self.bins.__call__, x))
        make_chain, random = plan.build(x), problem.stream.host()
        probe_rows = move(np.sort(random.choice(len(x), min(len(x), _PROBE_ROWS), replace=False)), xp)
        if resumed := problem.checkpoint.state:
            self.verdicts = Verdicts(*resumed["verdicts"])
        rows, self.samplers = self._judged_rows(), []
        for index in range(n_chains):
            stream = problem.stream.at(chain=index + 1)
            chain = make_chain(plan.first_rank, problem.workers.share(n_chains), stream.host())
            self.samplers.append(Sampler(chain, self._noise(rows, bool(self.bins)), rows, probe_rows, stream))
        if resumed:
            self._resume(resumed)
        elif start:
            self._start_from(start["samplers"])

    def warm_up(self, stage_length: int, limit: int) -> None:
        """All chains start with varying noise, which withstands wild targets. After two stages, half change over."""
        adapts, most_stages = self._problem.rank is None, limit // stage_length
        while (stage := self._stage) <= self._n_stages:
            self.n_warm_up = stage * stage_length
            self.advance()
            if self.bins and stage < self._n_stages:
                self._set_wild_rows_aside(change_over=stage >= 2 or self._problem.start is not None)
            if adapts and 2 <= stage <= min(self._n_stages, most_stages) - 2 and self._grow():
                self._n_stages = min(max(self._n_stages, stage + 3), most_stages)
            if adapts and stage == self._n_stages - 1:
                for sampler in self.samplers:
                    sampler.prune()
            self._stage += 1

    @property
    def n_sweeps(self) -> int:
        return self.n_warm_up + self.n_sampled

    @property
    def can_stop(self) -> bool:
        """Whether the chains are level, with draws enough for the diagnostics."""
        return len({len(sampler.errors) for sampler in self.samplers}) == 1 and len(self.samplers[0].draws) >= 4

    def advance(self) -> None:
        """Run every chain on, until it has made `n_sweeps`. A callback may lower that number."""
        self._bar.total = max(self._bar.total, self.n_sweeps * len(self.samplers))
        run_each = self._problem.workers.map if self._in_threads else map
        while any(len(sampler.errors) < self.n_sweeps for sampler in self.samplers):
            with self._problem.task.step():
                list(run_each(self._run, self.samplers))
                if not math.isfinite(float(sum(sampler.errors[-1] for sampler in self.samplers))):
                    raise FloatingPointError("A chain diverged. Use a bounded feature map, and float64 if you did not.")
                self._problem.checkpoint.offer(self.progress)
            if self._problem.task.is_stopped and self.can_stop:
                self.n_sampled = len(self.samplers[0].errors) - self.n_warm_up

    def state(self) -> State:
        """For a later fit to start from."""
        edges, samplers = self.bins and self.bins.edges, [sampler.state() for sampler in self.samplers]
        return {"target": stored(self.target), "edges": edges, "samplers": samplers}

    def progress(self) -> State:
        """For this fit to be resumed from."""
        return {
            "course": state_of(self, self._COURSE),
            "verdicts": stored(self.verdicts),
            "samplers": [sampler.state() for sampler in self.samplers],
            "errors": [to_numpy(self.xp.stack(sampler.errors))[:-1] for sampler in self.samplers],
            "draws": [stored(sampler.draws) for sampler in self.samplers],
        }

    def _resume(self, progress: State) -> None:
        restore(self, progress["course"], np)
        for index, sampler in enumerate(self.samplers):
            sampler.errors = list(restored(progress["errors"][index], self.xp))
            sampler.draws = [Draw(*draw) for draw in restored(progress["draws"][index], self.xp)]
            self._go_on(sampler, progress["samplers"][index])
            self._bar.update(len(sampler.errors))

    def _start_from(self, states: list[State]) -> None:
        for index, sampler in enumerate(self.samplers):
            self._go_on(sampler, states[index if index < len(states) else index % min(2, len(states))])
            sampler.age, sampler.errors = sampler.age + 1, []
        if self.bins:
            self._set_wild_rows_aside(change_over=True)

    def _go_on(self, sampler: Sampler, state: State) -> None:
        sampler.noise = self._noise(sampler.rows, state["varies"])
        sampler.go_on_from(state)

    def _noise(self, rows: Targets, varies: bool) -> Noise:
        noise = self._problem.noise
        if varies:
            return VaryingNoise(rows, len(self._problem.maps), self.target.resolution)
        if isinstance(noise, Mixture):
            return MixtureNoise(rows, noise)
        if not isinstance(noise, str):
            return ConstantNoise(rows, noise**2, is_known=True)
        return ProbitNoise(rows) if noise == "probit" else ConstantNoise(rows)

    def _run(self, sampler: Sampler) -> None:
        """At least one sweep, if any is left: a checkpoint must find every chain right after one."""
        with np.errstate(all="ignore"):  # a divergence is reported by `advance`
            while len(sampler.errors) < self.n_sweeps and not self._problem.workers.is_interrupted:
                sampled = len(sampler.errors) + 1 - self.n_warm_up
                sampler.sweep(keep=sampled > 0 and sampled % self.thinning == 0)
                self._bar.update()
                if self._problem.checkpoint.is_due or self._problem.task.is_watched:
                    return

    def _grow(self) -> bool:
        """The first chain decides for all. Unlike constant noise, its noise does not reward fitting the tails."""
        judge = self.samplers[0]
        error = float(total(_absolute_sum, judge.rows.counted, judge.residual))
        has_room = 2 * judge.chain.rank + 1 <= self._largest_rank
        if not (has_room and error < _GAIN * self._error_before_doubling and judge.is_saturated()):
            return False
        self._error_before_doubling = error
        for sampler in self.samplers:
            sampler.double()
        return True

    def _set_wild_rows_aside(self, change_over: bool) -> None:
        judge, labels = self.samplers[0], [s.noise.labels for s in self.samplers if isinstance(s.noise, VaryingNoise)]
        self.verdicts = judge_suspects(self.verdicts, labels, judge.residual, self._rows.bins)
        rows = self._judged_rows()
        for index, sampler in enumerate(self.samplers):
            sampler.rows = rows
            if change_over and index % 2 and self._problem.noise == "auto":
                # On heavy-tailed targets, Gaussian noise can shrink to nothing while the factors spike at each extreme
                # row. So where the varying noise leaves much unexplained, the constant one must leave half of that.
                sampler.noise = ConstantNoise(rows, sampler.error + 1e-12, least=0.6 * judge.error - 0.03)

    def _judged_rows(self) -> Targets:
        if not self.bins:
            return self._rows
        y, weights = self._rows.y, self._rows.weights
        wild, acquitted = (within(positions, y) for positions in self.verdicts)
        density = each(_zeroed, each(wild_density, y, self.target.can_be_wild), acquitted)
        return self._rows._replace(counted=each(_zeroed, weights, wild), wild_density=density)


def _zeroed(values: Array, positions: np.ndarray) -> Array:
    if len(positions):
        values = values.copy()
        values[move(positions, namespace(values))] = 0
    return values


def _absolute_sum(weights: Array, residual: Array) -> Array:
    return weights @ abs(residual).clip(0, _FARTHEST)
