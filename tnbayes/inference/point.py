"""The point estimate that the FL poster starts from: the minimum of

    1/2 sum_n w_n (y_n - b - <Phi(x_n), W>)^2  +  alpha / 2 |W|^2

over the intercept b and the CP tensor W. The penalty is on the whole tensor, so for one factor it is a ridge whose
matrix is the Hadamard product of the other factors' Gram matrices.
"""

import math
from dataclasses import dataclass

import numpy as np

from tnbayes.backend import Array, move, namespace, require_memory
from tnbayes.checkpoint import State
from tnbayes.features import FeatureMap
from tnbayes.features.base import constant_weights, windows
from tnbayes.fitting import History
from tnbayes.inference.base import Problem
from tnbayes.kernels.draws import evaluate_draws


@dataclass(eq=False)
class PointFit:
    maps: list[FeatureMap]
    alpha: float
    intercept: float
    weights: np.ndarray  # (R,)
    factors: np.ndarray  # (P, d, R)
    history: History
    state: State  # where the solver stopped

    def __post_init__(self) -> None:
        self.dims = [feature_map.dim_ for feature_map in self.maps]
        widths = [feature_map.width_ for feature_map in self.maps]
        self.row_cost, self.row_size = (
            sum(widths) * len(self.weights),
            len(widths) * max(widths) + 3 * len(self.weights),
        )

    def values(self, x: Array) -> Array:
        factors, weights = (move(part[..., None], namespace(x)) for part in (self.factors, self.weights))
        return self.intercept + evaluate_draws(windows(self.maps, x), factors, weights)[:, 0]


class Start:
    """Factors near the constant 1, one for each of `modes`.

    The norm of that constant is a product over the modes, and would overflow on a wide table. So the solvers work
    with a `strength`, which is alpha in units in which that norm is 1.
    """

    def __init__(self, problem: Problem, modes: list[FeatureMap]) -> None:
        assert problem.rank is not None
        self.constant, self.dims = constant_weights(modes), [feature_map.dim_ for feature_map in modes]
        self.sizes = (self.constant**2).sum(axis=1)
        (n_modes, dim), dims = self.constant.shape, np.array(self.dims)
        n_bytes = 24 * n_modes * problem.rank * (dim + problem.rank)
        require_memory(n_bytes, np, "This fit", "Lower the rank or the features' dim.")
        spread = (np.arange(dim) < dims[:, None]) * np.sqrt(self.sizes / dims / n_modes)[:, None]
        self.shift = spread[:, :, None] * problem.stream.host().standard_normal((n_modes, dim, problem.rank))
        self.weights = (-1.0) ** np.arange(problem.rank) / problem.rank
        self._log_size = float(np.log(self.sizes).sum())

    def strength(self, alpha: float) -> float:
        """At e^60, the penalty leaves nothing but the intercept, as would any larger one."""
        return alpha * math.exp(min(self._log_size, 60))

    def alpha(self, strength: float) -> float:
        return strength * math.exp(-self._log_size)


def finite(objective: float) -> float:
    if not math.isfinite(objective):
        raise FloatingPointError("The fit diverged. Use dtype='float64', a larger alpha or a bounded feature map.")
    return objective
