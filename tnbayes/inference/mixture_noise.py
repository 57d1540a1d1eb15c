"""The Gibbs steps of noise that is a mixture of Gaussians: given each row's label, it is Gaussian."""

import math
import operator
from typing import Any

import numpy as np

from tnbayes.backend import Array, Stream, move, namespace, row_blocks
from tnbayes.backend.shards import each, first_rows
from tnbayes.inference.noise import FIRST_VARIANCE, ConstantNoise, Targets
from tnbayes.inference.noise_shape import NoiseShape
from tnbayes.likelihoods import Mixture


class MixtureNoise(ConstantNoise):
    """That of a `Likelihood`. Its `variance` is the square of the scale."""

    IS_ROBUST = True

    def __init__(self, rows: Targets, mixture: Mixture) -> None:
        super().__init__(rows, mixture.scale**2 if mixture.scale else FIRST_VARIANCE, is_known=bool(mixture.scale))
        self._mixture, xp = mixture, namespace(rows.y)
        self._heights, self._stds = move(mixture.weights / mixture.stds, xp), move(mixture.stds, xp)

    def update(self, rows: Targets, f: Array, residual: Array, stream: Stream) -> None:
        stds = each(_draw_stds, residual, self.variance, self._heights, self._stds, stream, first_rows(residual))
        super().update(rows, f, each(operator.truediv, residual, stds), stream.at(purpose=8))
        self._counted = each(_over_squares, rows.counted, stds)

    def shape(self, *summaries: np.ndarray) -> NoiseShape:
        (weights, stds), variance = self._mixture.likely(), float(summaries[0].mean())
        return NoiseShape(weights, 0 * stds, stds, math.log(variance) / 2, variance**0.5, variance)


def draw_labels(squares: Array, heights: Array, stds: Array, stream: Stream, first: int, other: Any = None) -> Array:
    """Each row's Gaussian, given its squared residual. The `heights` are the Gaussians' weights over their `stds`.

    `other` is a function of a slice of the rows. It gives their odds of one more label, in the units of the heights.
    """
    xp = namespace(squares)
    labels = xp.empty(len(squares), dtype=np.uint8)
    running, slopes = xp.tri(len(stds)) * move(heights, xp), -0.5 / move(stds, xp)[:, None] ** 2
    for rows in row_blocks(len(squares), 4 * len(stds), xp):
        below = running @ xp.exp(slopes * squares[rows])
        below[-1] += 1e-300  # a row needs a label, however far out it lies
        odds = below[-1] + other(rows) if other else below[-1]
        labels[rows] = (below <= stream.uniform((len(odds),), xp, start=first + rows.start) * odds).sum(axis=0)
    return labels


def _draw_stds(residual: Array, variance: Any, heights: Array, stds: Array, stream: Stream, first: int) -> Array:
    return move(stds, namespace(residual)).take(draw_labels(residual**2 / variance, heights, stds, stream, first))


def _over_squares(values: Array, stds: Array) -> Array:
    return values / stds**2
