"""Shapley values, where a coalition of columns is worth the function's mean over all the others."""

import numpy as np

from tnbayes.explanations.function import Function
from tnbayes.features.base import windows

_ROUNDING = 1e-24  # a variance, for a standardised target


def shapley(f: Function, x: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Under each draw, (n, P, S). With `f.mean()` they add up to f, averaged over the values that are not `known`."""
    values = sum((term.shapley(x, known) for term in f.terms[1:]), f.terms[0].shapley(x, known))
    if f.shifts:
        bins = windows(f.shifts.maps, x).first
        values += (f.shifts.factors[np.arange(x.shape[1]), bins, 0] - f.shifts.means[:, 0]) * known[:, :, None]
    return values


def adding_up(values: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The draws, moved so that their means add up to `totals`. Each column takes its share of the row's variance.

    A prediction is not the plain mean of the draws: it weighs the chains by how sure they are at that row. So it
    differs where they disagree, and the difference belongs to the columns on which they do. It also averages over an
    unknown value with only a few fills, which leaves a gap even for a point estimate. That goes by the values' squares.
    """
    sizes = values.var(axis=2) if values.shape[2] > 1 else values[:, :, 0] ** 2
    gaps = totals - values.mean(axis=2).sum(axis=1)
    return values + (sizes * (gaps / np.maximum(sizes.sum(axis=1), _ROUNDING))[:, None])[:, :, None]
