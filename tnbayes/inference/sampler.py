"""One chain with its noise: its warm-up, and the draws that it keeps."""

import operator
from typing import NamedTuple

import numpy as np

from tnbayes.backend import Array, Stream, to_numpy
from tnbayes.backend.shards import cast, each, total
from tnbayes.checkpoint import State, restore, state_of, stored
from tnbayes.inference.chain import Chain
from tnbayes.inference.noise import FIRST_VARIANCE, Noise, Targets
from tnbayes.inference.varying_noise import VaryingNoise

_NEEDED = 20.0  # a component is needed if leaving it out would raise chi-squared by this much
_HELD_NOISE, _HELD_PRIORS = 4, 10  # sweeps
_CLIP = 6.0  # robust standard deviations


class Draw(NamedTuple):
    state: tuple[Array, ...]  # the chain's `kept`: factors (P, d, 1 + R), weights (1 + R,), ...
    probe: Array  # (probe rows, 1 + R): each component's value
    noise: tuple[Array, ...]  # the noise's `summary`


class Sampler:
    """Every sweep has a random stream of its own, keyed by the chain and the sweep's number.

    `age` is the number of sweeps that an earlier fit has given the chain.
    """

    def __init__(self, chain: Chain, noise: Noise, rows: Targets, probe_rows: Array, stream: Stream) -> None:
        self.chain, self.noise, self.rows, self._probe_rows, self._stream = chain, noise, rows, probe_rows, stream
        self.draws: list[Draw] = []
        self.errors: list[Array] = []  # after each sweep, the mean squared residual of the rows that count
        self.age = 0

    @property
    def error(self) -> float:
        """The last of `errors`, for the rows that count now."""
        return float(total(_squares, self.rows.counted, self.residual)) / len(self.residual)

    def sweep(self, keep: bool) -> None:
        self._draw_function()
        self._observe()
        if keep:
            probe = self.chain.network.components(self._probe_rows)[:, : 1 + self.chain.rank]
            self.draws.append(Draw(self.chain.kept(), probe, self.noise.summary(self.rows, self.residual)))

    def state(self) -> State:
        """Right after a sweep, short of its last step, which `go_on_from` repeats."""
        return {
            "age": self._done - 1,
            "varies": isinstance(self.noise, VaryingNoise),
            "chain": state_of(self.chain, self.chain.STATE),
            "noise": stored(self._earlier_noise),
        }

    def go_on_from(self, state: State) -> None:
        """The noise must be of the state's kind."""
        restore(self.chain, state["chain"], self.chain.design.xp)
        restore(self.noise, state["noise"], self.chain.design.xp)
        self.chain.rebuild()
        self.age = state["age"] - len(self.errors)
        self._observe()

    @property
    def _done(self) -> int:
        return self.age + len(self.errors)

    def _draw_function(self) -> None:
        """At first the noise and the priors are held, or they would settle around a start that has found nothing."""
        done, y, precision, dtype = self._done, self.noise.response, self.noise.row_precision, self.chain.design.dtype
        if done < _HELD_PRIORS and self.noise.IS_ROBUST:
            # To an untrained model every extreme target looks wild. So at first none does, and all are clipped.
            variance = self.errors[-1] + 1e-12 if done >= _HELD_NOISE else FIRST_VARIANCE
            y, precision = each(_clipped, y), each(operator.truediv, self.rows.counted, variance)
        random = self._stream.at(step=done + 1).host()
        self.chain.sweep(cast(y, dtype), cast(precision, dtype), random, adapt=done >= _HELD_PRIORS)

    def _observe(self) -> None:
        """The last step of a sweep, which sets all that is held for each row."""
        done, y, f = self._done, self.rows.y, self.chain.network.values()
        is_clipped = done + 1 < _HELD_PRIORS and self.noise.IS_ROBUST
        self.residual = self.noise.residual(each(_clipped, y) if is_clipped else y, f)
        self.errors.append(total(_squares, self.rows.counted, self.residual) / len(y))
        self._earlier_noise = {name: getattr(self.noise, name) for name in self.noise.STATE}
        if done >= _HELD_NOISE:
            self.noise.update(self.rows, f, self.residual, self._stream.at(step=done + 1, purpose=5))

    def is_saturated(self) -> bool:
        """Whether nearly all components are needed."""
        return bool(np.mean(self._importance() > _NEEDED) >= 0.8)

    def double(self) -> None:
        """Double the components, the intercept counted."""
        random = self._stream.at(step=self._done, purpose=6).host()
        self.chain.resize(np.arange(self.chain.rank), self.chain.rank + 1, random)

    def prune(self) -> None:
        """Drop idle components, but for a few spares and those that fill a multiple of 8."""
        importance = self._importance()
        rank = (int(np.sum(importance > _NEEDED)) + 4) | 7
        if rank < self.chain.rank:
            self.chain.resize(np.sort(np.argsort(-importance)[:rank]), 0, self._stream.host())

    def _importance(self) -> np.ndarray:
        """The rise in chi-squared if a component went, and the others' weights made up for it."""
        size, precision = 1 + self.chain.rank, cast(self.noise.row_precision, self.chain.design.dtype)
        gram = to_numpy(self.chain.weight_equations(precision, precision)[0])[0, :size, 0, :size].astype(np.float64)
        covariance = np.linalg.inv(gram + np.diag(1 + 1e-6 * gram.diagonal()))
        return (to_numpy(self.chain.weights) ** 2 / covariance.diagonal())[1:]


def _clipped(y: Array) -> Array:
    return y.clip(-_CLIP, _CLIP)


def _squares(weights: Array, residual: Array) -> Array:
    return weights @ residual**2
