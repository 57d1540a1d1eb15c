"""Gibbs sampling of the feature-learning model. The noise, the warm-up and the pooling are those of `gibbs`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from tnbayes import checks
from tnbayes.backend import Array, move, namespace, require_memory, select, to_numpy, use_backend
from tnbayes.features.candidates import Candidates
from tnbayes.fitting import History, progress_bar
from tnbayes.inference.base import Problem
from tnbayes.inference.bins import Bins
from tnbayes.inference.chain import Priors
from tnbayes.inference.ensemble import STAGES, Ensemble
from tnbayes.inference.gibbs import _FEW_VALUES, Gibbs, _without_copies
from tnbayes.inference.gibbs_fit import GibbsFit, diagnose
from tnbayes.inference.probit import LATENT_STD, ProbitNoise, diagnose_classes
from tnbayes.inference.sampler import Sampler
from tnbayes.inference.shared_chain import RealMode, SharedChain, as_complex, real_modes
from tnbayes.inference.shared_design import CURE, SharedDesign, number_type, row_work
from tnbayes.inference.shared_values import shared_values

_FIRST_RANK, _LARGEST_RANK = 15, 31  # a dense design costs the square of the rank times that of the dim
_GROWING_ROWS = 4000  # with fewer, a doubling gains too little
_THREAD_WORK = 1e6  # multiply-adds


class SharedDraws(NamedTuple):
    """S posterior draws, chain by chain. Components that a chain lacks have weight 0."""

    intercepts: np.ndarray  # (S,)
    weights: np.ndarray  # (R, S)
    factors: np.ndarray  # (modes, d, R, S)
    lambdas: np.ndarray  # (K, S), each scaled to unit norm, with its largest entry positive


class _Draw(NamedTuple):
    factors: Array
    weights: Array
    probe: Array
    noise: tuple[Array, ...]
    lambdas: Array


class _Sampler(Sampler):
    chain: SharedChain
    draws: list[Any]

    def sweep(self, keep: bool) -> None:
        super().sweep(keep)
        if keep:
            self.draws[-1] = _Draw._make([*self.draws[-1], self.chain.lambdas])


class _Ensemble(Ensemble):
    """`Ensemble` sets up the noise, around chains of a constant function. Those are then replaced."""

    def __init__(self, problem: Problem, n_chains: int, n_draws: int, bar: Any) -> None:
        columns, rank, n_rows = cast(list[Candidates], problem.maps), problem.rank or _FIRST_RANK, len(problem.x)
        modes, work, is_probit = real_modes(columns), n_rows * row_work(columns, 1 + rank), problem.noise == "probit"
        largest = problem.rank or (_FIRST_RANK if n_rows < _GROWING_ROWS else _LARGEST_RANK)
        n_bytes = SharedDesign.bytes_needed(n_rows, columns, 1 + largest, problem.dtype)
        n_bytes += 32 * n_draws * len(modes) * max(mode.dim_ for mode in modes) * largest
        xp = select(work * len(modes), problem.x, n_bytes=n_chains * n_bytes)
        require_memory(n_chains * n_bytes, xp, "This fit", CURE)
        with use_backend(xp.__name__):
            constant = replace(problem, maps=[RealMode(1)], rank=1, noise=LATENT_STD if is_probit else problem.noise)
            super().__init__(constant, n_chains, n_draws, bar)
        self._problem, self._largest_rank, self._in_threads = problem, largest, xp is np and work > _THREAD_WORK
        design, priors = SharedDesign(problem.x, columns, xp, problem.dtype), Priors(modes, xp)
        for index, old in enumerate(self.samplers):
            chain = SharedChain(design, priors, rank, problem.workers.share(n_chains), old._stream.host())
            noise = ProbitNoise(old.counted, old._y) if is_probit else old.noise
            self.samplers[index] = _Sampler(
                chain, noise, getattr(noise, "latent", old._y), old._probe_rows, old._stream
            )


class SharedGibbsFit(GibbsFit):
    posterior: Any

    def __init__(
        self,
        samplers: Sequence[Any],
        problem: Problem,
        bins: Bins | None,
        centre: float,
        scale: float,
        history: History,
    ) -> None:
        self._columns, xp = cast(list[Candidates], problem.maps), samplers[0].chain.design.xp
        self._lambdas = to_numpy(xp.stack([draw.lambdas for sampler in samplers for draw in sampler.draws], axis=1))
        super().__init__(samplers, problem, bins, centre, scale, history)
        self.posterior = draws = self._draws
        self.row_cost = len(draws.lambdas) * draws.factors.nbytes // 8
        self.row_size = draws.factors[:, :, 0, 0].nbytes // 8 * len(draws.lambdas) + len(draws.intercepts)

    @cached_property
    def _draws(self) -> SharedDraws:
        (intercepts, weights, factors), lambdas = self.posterior, self._lambdas
        size = np.linalg.norm(lambdas, axis=0) * np.sign(lambdas.max(axis=0) + lambdas.min(axis=0))
        factors = factors.astype(np.float64)
        factors = as_complex(factors, 1) if number_type(self._columns).kind == "c" else factors
        return SharedDraws(intercepts, weights * size, factors, lambdas / size)

    def _functions(self, x: Array) -> tuple[Array, tuple[Array, ...]]:
        xp = namespace(x)
        intercepts, weights, factors, lambdas = (move(part, xp) for part in self._draws)
        f = (intercepts + shared_values(self._columns, x, lambdas, weights, factors)).reshape(
            len(x), len(self._noises), -1
        )
        bins = self._bins(x) if self._bins else None
        means, scales = zip(*(noise.at(x, bins) for noise in self._noises), strict=True)
        return f + xp.stack(means, axis=1)[:, :, None], scales


class SharedGibbs(Gibbs):
    """`problem.maps` holds each column's `Candidates`, whose first function is the constant 1."""

    def run(self, problem: Problem) -> SharedGibbsFit:
        is_probit = problem.noise == "probit"
        problem, merged_into = (problem, slice(None)) if is_probit else _without_copies(problem)
        n_chains, max_iter = 4 if problem.x.size <= _FEW_VALUES else 2, checks.integer("max_iter", self.max_iter, 10)
        tol, warm_up, per_chain = (
            checks.positive("tol", self.tol),
            min(self.warm_up, max_iter // 2),
            self.n_draws // n_chains,
        )
        with progress_bar(2 * warm_up * n_chains, "sweep", problem.verbose) as bar, np.errstate(all="ignore"):
            chains = _Ensemble(problem, n_chains, per_chain, bar)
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
        fit = SharedGibbsFit(chains.samplers, problem, chains.bins, chains.centre, chains.scale, history)
        fit.wild_rows = np.flatnonzero(to_numpy(chains.samplers[0].counted)[merged_into] == 0)
        return fit
