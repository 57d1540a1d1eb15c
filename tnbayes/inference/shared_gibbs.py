"""Gibbs sampling of the feature-learning model. The noise, the warm-up and the pooling are those of `gibbs`."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from tnbayes.backend import Array, move, namespace, to_numpy
from tnbayes.features.candidates import Candidates
from tnbayes.inference.base import Problem
from tnbayes.inference.chain import Chain, Priors
from tnbayes.inference.ensemble import Plan
from tnbayes.inference.gibbs import Gibbs
from tnbayes.inference.gibbs_fit import GibbsFit
from tnbayes.inference.shared_chain import SharedChain, as_complex, real_modes
from tnbayes.inference.shared_design import CURE, GPU_SHARE, SharedDesign, number_type, row_work
from tnbayes.inference.shared_values import shared_values

_FIRST_RANK, _LARGEST_RANK = 15, 31  # a dense design costs the square of the rank times that of the dim
_GROWING_ROWS = 4000  # with fewer, a doubling gains too little


class SharedDraws(NamedTuple):
    """S posterior draws, chain by chain. Components that a chain lacks have weight 0."""

    intercepts: np.ndarray  # (S,)
    weights: np.ndarray  # (R, S)
    factors: np.ndarray  # (modes, d, R, S)
    lambdas: np.ndarray  # (K, S), each scaled to unit norm, with its largest entry positive


class SharedGibbsFit(GibbsFit):
    def _keep(self, states: list[tuple[Array, ...]], dtype: np.dtype, centre: float) -> None:
        super()._keep(states, np.dtype(np.float64), centre)
        (intercepts, weights, factors), lambdas = self.posterior, np.stack([to_numpy(s[2]) for s in states], axis=1)
        self.row_cost, self.row_size = (
            len(lambdas) * factors.size,
            len(lambdas) * factors[:, :, 0, 0].size + len(states),
        )
        size = np.linalg.norm(lambdas, axis=0) * np.sign(lambdas.max(axis=0) + lambdas.min(axis=0))
        factors = as_complex(factors, 1) if number_type(cast(list[Candidates], self.maps)).kind == "c" else factors
        self.posterior = SharedDraws(intercepts, weights * size, factors, lambdas / size)

    def _values(self, x: Array) -> Array:
        intercepts, weights, factors, lambdas = (move(part, namespace(x)) for part in self.posterior)
        return intercepts + shared_values(cast(list[Candidates], self.maps), x, lambdas, weights, factors)


class SharedGibbs(Gibbs):
    """`problem.maps` holds each column's `Candidates`, whose first function is the constant 1."""

    _fit_type = SharedGibbsFit

    def _plan(self, problem: Problem, n_draws: int) -> Plan:
        columns, rank, n_rows = cast(list[Candidates], problem.maps), problem.rank or _FIRST_RANK, len(problem.x)
        modes, work = real_modes(columns), n_rows * row_work(columns, 1 + rank)
        largest = problem.rank or (_FIRST_RANK if n_rows < _GROWING_ROWS else _LARGEST_RANK)

        def build(x: Array) -> Callable[..., Chain]:
            xp = namespace(x)
            return partial(SharedChain, SharedDesign(x, columns, xp, problem.dtype), Priors(modes, xp))

        n_bytes = SharedDesign.bytes_needed(n_rows, columns, 1 + largest, problem.dtype)
        n_bytes += 32 * n_draws * len(modes) * max(mode.dim_ for mode in modes) * largest
        return Plan(rank, largest, 2 * work, GPU_SHARE * work * len(modes), n_bytes, CURE, build)
