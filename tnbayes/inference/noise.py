"""What a sampler needs of a likelihood, and the plainest one. Each turns residuals into a precision for every row.

A row's weight multiplies that precision, but the noise is learned from all rows alike. If heavy rows also counted for
more here, f would fit them ever more closely while the noise shrank to match.
"""

import math
import operator
from abc import ABC, abstractmethod
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tnbayes.backend import Array, Stream, namespace, scipy_module
from tnbayes.backend.shards import each, total
from tnbayes.inference.noise_shape import NoiseShape

CONCENTRATION, RATE = 0.5, 1e-12  # the gamma prior of the overall precision
FIRST_VARIANCE = 0.03  # small, so that a chain's first sweeps look for structure
LEAST_VARIANCE = 1e-12  # keeps the precision of a perfect fit finite


class Targets(NamedTuple):
    """What all chains know of the rows. The arrays may be `Sharded`."""

    y: Array
    weights: Array
    counted: Array  # the weights, but 0 where a target is wild
    bins: Array = None  # (P, N), for varying noise
    wild_density: Array = None  # of a target, if it were wild; likewise


class Noise(ABC):
    """A likelihood, as the Gaussian one that f sees given the noise's own variables.

    Whatever `update` leaves for each row follows from its arguments and the few numbers named in `STATE`. So only
    those go into a checkpoint, and a worker that dies takes nothing with it that cannot be computed again.

    Attributes:
        response: what f is fitted to, at each row.
        row_precision: and how closely.
    """

    STATE: ClassVar[tuple[str, ...]]
    IS_ROBUST = False  # whether it can all but ignore a row
    response: Array
    row_precision: Array

    def residual(self, y: Array, f: Array) -> Array:
        return each(operator.sub, y, f)

    @abstractmethod
    def update(self, rows: Targets, f: Array, residual: Array, stream: Stream) -> None:
        """Draw the noise's variables."""

    @abstractmethod
    def summary(self, rows: Targets, residual: Array) -> tuple[Array, ...]:
        """What `shape` needs of one draw."""

    @abstractmethod
    def shape(self, *summaries: np.ndarray) -> NoiseShape:
        """The noise that predictions add, from the stacked summaries of a chain's draws."""


class ConstantNoise(Noise):
    """Gaussian noise of one variance, which is learned, from the given value on, unless it `is_known`."""

    STATE = "variance", "is_known", "least"

    def __init__(
        self, rows: Targets, variance: float = FIRST_VARIANCE, *, is_known: bool = False, least: float = 0.0
    ) -> None:
        self.variance: Any = max(variance, LEAST_VARIANCE)
        self.is_known, self.least = is_known, least
        self.response, self._counted = rows.y, rows.counted

    @property
    def row_precision(self) -> Array:
        return each(operator.truediv, self._counted, self.variance)

    def update(self, rows: Targets, f: Array, residual: Array, stream: Stream) -> None:
        if not self.is_known:
            squares, count = total(_counted_squares, rows.counted, residual)
            xp = namespace(residual)
            gamma = gamma_quantile(CONCENTRATION + 0.5 * count, stream.host().random(), xp)
            self.variance = xp.maximum((RATE + 0.5 * (squares + LEAST_VARIANCE * count)) / gamma, self.least)

    def summary(self, rows: Targets, residual: Array) -> tuple[Array, ...]:
        return (namespace(residual).ones(()) * self.variance,)

    def shape(self, *summaries: np.ndarray) -> NoiseShape:
        variance = float(summaries[0].mean())
        return NoiseShape(np.ones(1), np.zeros(1), np.ones(1), math.log(variance) / 2, variance**0.5, variance)


def gamma_quantile(concentration: Array, uniform: Array, xp: ModuleType) -> Array:
    """A draw by inversion: the concentration may lie on a GPU, where a generator on the host would wait for it."""
    return scipy_module("special", xp).gammaincinv(concentration, uniform)


def _counted_squares(counted: Array, residual: Array) -> tuple[Array, Array]:
    counts = counted > 0
    return (counts * residual**2).sum(), counts.sum()
