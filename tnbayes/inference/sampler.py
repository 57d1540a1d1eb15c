"""One chain with its noise: its warm-up, and the draws that it keeps."""

from typing import NamedTuple

import numpy as np

from tnbayes.backend import Array, Stream, to_numpy
from tnbayes.inference.chain import Chain
from tnbayes.inference.noise import FIRST_VARIANCE, ConstantNoise, VaryingNoise

_NEEDED = 20.0  # a component is needed if leaving it out would raise chi-squared by this much
_HELD_NOISE, _HELD_PRIORS = 4, 10  # sweeps
_CLIP = 6.0  # robust standard deviations


class Draw(NamedTuple):
    state: tuple[Array, ...]  # the chain's `kept`: factors (P, d, 1 + R), weights (1 + R,), ...
    probe: Array  # (probe rows, 1 + R): each component's value
    noise: tuple[Array, ...]  # the noise's `summary`


class Sampler:
    """Every sweep has a random stream of its own, keyed by the chain and the sweep's number."""

    def __init__(
        self, chain: Chain, noise: ConstantNoise | VaryingNoise, y: Array, probe_rows: Array, stream: Stream
    ) -> None:
        self.chain, self.noise, self._y, self._probe_rows, self._stream = chain, noise, y, probe_rows, stream
        self.draws: list[Draw] = []
        self.errors: list[Array] = []  # the mean squared residual after each sweep
        self.mean_residual, self._n_kept = 0 * y, 0  # over all draws ever kept
        self.counted = noise.row_weights  # 0 for rows whose target is wild

    @property
    def error(self) -> float:
        """The mean squared residual of the rows that count."""
        return float(self.counted @ self.residual**2) / len(self.counted)

    def sweep(self, keep: bool) -> None:
        """At first the noise and the priors are held, or they would settle around a start that has found nothing."""
        done, y, precision = len(self.errors), self._y, self.noise.row_precision
        stream, dtype = self._stream.at(step=done + 1), self.chain.design.dtype
        random, is_early = stream.host(), done < _HELD_PRIORS
        if is_early and isinstance(self.noise, VaryingNoise):
            # To an untrained model every extreme target looks wild. So at first none does, and all are clipped.
            y = y.clip(-_CLIP, _CLIP)
            precision = self.counted / (self.errors[-1] + 1e-12 if done >= _HELD_NOISE else FIRST_VARIANCE)
        self.chain.sweep(y.astype(dtype, copy=False), precision.astype(dtype, copy=False), random, adapt=not is_early)
        self.residual = (y if done + 1 < _HELD_PRIORS else self._y) - self.chain.network.values()
        self.errors.append(self.counted @ self.residual**2 / len(y))
        if done >= _HELD_NOISE:
            self.noise.update(self.residual, random, stream.at(purpose=5))
        if keep:
            self._n_kept += 1
            self.mean_residual += (self.residual - self.mean_residual) / self._n_kept
            probe = self.chain.network.components(self._probe_rows)[:, : 1 + self.chain.rank]
            noise = self.noise.summary(self.residual, self.counted)
            self.draws.append(Draw(self.chain.kept(), probe, noise))

    def is_saturated(self) -> bool:
        """Whether nearly all components are needed."""
        return bool(np.mean(self._importance() > _NEEDED) >= 0.8)

    def double(self) -> None:
        """Double the components, the intercept counted."""
        random = self._stream.at(step=len(self.errors), purpose=6).host()
        self.chain.resize(np.arange(self.chain.rank), self.chain.rank + 1, random)

    def prune(self) -> None:
        """Drop idle components, but for a few spares and those that fill a multiple of 8."""
        importance = self._importance()
        rank = (int(np.sum(importance > _NEEDED)) + 4) | 7
        if rank < self.chain.rank:
            self.chain.resize(np.sort(np.argsort(-importance)[:rank]), 0, self._stream.host())

    def _importance(self) -> np.ndarray:
        """The rise in chi-squared if a component went, and the others' weights made up for it."""
        size, precision = 1 + self.chain.rank, self.noise.row_precision.astype(self.chain.design.dtype)
        gram = to_numpy(self.chain.weight_equations(precision, precision)[0])[0, :size, 0, :size].astype(np.float64)
        covariance = np.linalg.inv(gram + np.diag(1 + 1e-6 * gram.diagonal()))
        return (to_numpy(self.chain.weights) ** 2 / covariance.diagonal())[1:]
