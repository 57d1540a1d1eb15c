"""A Markov chain of the feature-learning model: that of `chain`, over the modes, and a draw of lambda.

`f = b + Re sum_k lambda_k sum_r c_r prod_m psi_km . W_m[:, r]`, with `lambda_k ~ N(1 / K, 1 / K)`. The residual is
real, so the real and imaginary parts of a complex factor are simply twice as many real weights.
"""

from collections.abc import Sequence
from types import ModuleType

import numpy as np

from tnbayes.backend import Array, move
from tnbayes.backend.threads import Workers
from tnbayes.features import FeatureMap
from tnbayes.features.candidates import Candidates
from tnbayes.inference import dense
from tnbayes.inference.chain import Chain, Priors
from tnbayes.inference.shared_design import SharedDesign, SharedNetwork, number_type


class RealMode(FeatureMap):
    """What the prior needs to know of a mode whose `dim` weights have one part, or two."""

    def __init__(self, dim: int, parts: int = 1) -> None:
        self.dim, self.parts, self.dim_, self.width_ = dim, parts, dim * parts, dim * parts
        self.constant_ = np.eye(self.dim_)[0]

    def prior_precisions(self, smoothness: np.ndarray) -> np.ndarray:
        return super().prior_precisions(smoothness)[:, np.arange(self.dim_) // self.parts]


def real_modes(columns: Sequence[Candidates]) -> list[RealMode]:
    parts = number_type(columns).itemsize // 8
    return [RealMode(column.dim_, parts) for column in columns for _ in range(column.n_modes)]


def as_complex(parts: Array, axis: int) -> Array:
    """The weights, from their real parts and negated imaginary parts, which alternate along an axis."""
    before = (slice(None),) * axis
    return parts[*before, ::2] - 1j * parts[*before, 1::2]


class _RealNetwork(SharedNetwork):
    """With the methods of `design.Network`, on real factors."""

    def __init__(self, design: SharedDesign, rank: int, workers: Workers) -> None:
        super().__init__(design, rank, workers, intercept=True)
        self._real: dict[int, Array] = {}
        self._is_complex, self._weights = design.wide.kind == "c", len(design.modes) - 1

    def set_factor(self, mode: int, factor: Array) -> None:
        self._real[mode] = factor
        super().set_factor(mode, as_complex(factor, 0) if self._is_complex and mode < self._weights else factor)

    def normal_equations(self, mode: int, y: Array, weights: Array, reach: int = 1) -> tuple[Array, Array]:
        (matrix, right), present = self.gram(mode, y, weights), self._real[mode]
        if self._is_complex:
            order = self.design.xp.arange(len(right)).reshape(-1, present.shape[1], 2).transpose(0, 2, 1)
            order = (order if mode < self._weights else order[:, 0]).ravel()
            matrix, right = matrix[order[:, None], order], right[order]
        return dense.as_band(matrix, right - matrix @ present.ravel()[: len(right)], self.design.dtype)

    def values(self) -> Array:
        products = self.products()
        return (products.reshape(len(products), -1) @ self._coefficients().ravel()).real

    def components(self, index: Array) -> Array:
        return (self.products()[index] * self._coefficients()).sum(axis=1).real

    def _coefficients(self) -> Array:
        return (self.mix * self._real[self._weights]).astype(self.design.number)


class SharedChain(Chain):
    STATE = *Chain.STATE, "lambdas"

    def __init__(
        self, design: SharedDesign, priors: Priors, rank: int, workers: Workers, random: np.random.Generator
    ) -> None:
        self.lambdas = design.xp.full(design.n_candidates, 1 / design.n_candidates)
        super().__init__(design, priors, rank, workers, random)

    def kept(self) -> tuple[Array, ...]:
        return *super().kept(), self.lambdas

    def sweep(self, y: Array, row_precision: Array, random: np.random.Generator, *, adapt: bool = True) -> None:
        super().sweep(y, row_precision, random, adapt=adapt)
        xp, count = self.design.xp, len(self.lambdas)
        values = self.network.candidate_values(self.weights * (xp.arange(1 + self.rank) > 0)).real
        weighted = values.T * row_precision
        residual = y - self.weights[0] - values @ self.lambdas
        system = dense.as_band(weighted @ values, weighted @ residual + 1, np.float64)
        root, half, _ = dense.factorise(*system, xp.full((1, count, 1, 1), float(count)), self.lambdas)
        self.lambdas = self.lambdas + dense.substitute(root[0], half[0] + move(random.standard_normal(count), xp))[0]
        self.network.set_lambdas(self.lambdas)

    def _network(self) -> _RealNetwork:
        network = _RealNetwork(self.design, 1 + self.rank, self._workers)
        network.set_lambdas(self.lambdas)
        return network

    def _solver(self, xp: ModuleType) -> ModuleType:
        return dense
