"""Predicting where a value is unknown: missing where training had none, or a category that it never saw."""

from collections.abc import Callable, Sequence

import numpy as np

from tnbayes.backend import Array, move, namespace, row_blocks
from tnbayes.models.columns import Column

N_FILLS = 32


def over_gaps(
    columns: Sequence[Column],
    function: Callable[[Array], tuple[Array, ...]],
    pool: Callable[..., tuple[Array, ...]],
    x: Array,
    row_size: int,
) -> tuple[Array, ...]:
    """The results of a function of rows. A row with gaps is filled in `N_FILLS` ways, which `pool` gets on axis 1."""
    xp, gaps = namespace(x), namespace(x).isnan(x)
    for p, column in enumerate(columns):
        if column.is_categorical or column.has_missing:
            gaps[:, p] = column.is_unknown(x[:, p])
    if not gaps.any():
        return function(x)
    # A Latin hypercube of the training distributions, the same for every row.
    fills = np.zeros((N_FILLS, len(columns)))
    for p in xp.flatnonzero(gaps.any(axis=0)).tolist():
        fills[:, p] = np.random.default_rng(p).permutation(columns[p].quantiles(N_FILLS))
    fills, rows = move(fills, xp), xp.flatnonzero(gaps.any(axis=1))
    results = function(xp.where(gaps, fills[0], x))
    for block in row_blocks(len(rows), N_FILLS * row_size, xp):
        filled = xp.where(gaps[rows[block], None], fills, x[rows[block], None]).reshape(-1, len(columns))
        pooled = pool(*(part.reshape(-1, N_FILLS, *part.shape[1:]) for part in function(filled)))
        for result, part in zip(results, pooled, strict=True):
            result[rows[block]] = part
    return results


def average(values: Array) -> tuple[Array]:
    return (values.mean(axis=1),)


def widen(weights: Array, means: Array, stds: Array) -> tuple[Array, Array, Array]:
    """Each Gaussian of a mixture takes the mean and the variance of its versions, so the whole keeps both."""
    shares = weights / weights.sum(axis=1, keepdims=True)
    mean = (shares * means).sum(axis=1)
    variance = (shares * (stds**2 + (means - mean[:, None]) ** 2)).sum(axis=1)
    return weights.mean(axis=1), mean, variance**0.5


def take_turns(draws: Array) -> tuple[Array]:
    """Each draw of a function, along axis 2, gets one of the fills."""
    numbers = namespace(draws).arange(draws.shape[2])
    return (draws[:, numbers % N_FILLS, numbers],)
