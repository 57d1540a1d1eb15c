"""Predicting where a value is missing, or is a category that training never saw."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import nnls

from tnbayes.backend import Array, move, namespace, row_blocks, to_numpy
from tnbayes.backend.shards import each, gathered, total, within
from tnbayes.distributions import Predictive
from tnbayes.inference.base import Fit
from tnbayes.models.columns import Column

N_FILLS = 32
_JUDGED_ROWS = 8192
_SIGNIFICANT = 1.5  # standard errors. A single outlier reaches 1


def over_gaps(
    columns: Sequence[Column],
    function: Callable[[Array], tuple[Array, ...]],
    pool: Callable[..., tuple[Array, ...]],
    x: Array,
    row_size: int,
) -> tuple[Array, ...]:
    """The results of a function of rows. A row with unknown values is filled in many ways, on axis 1 for `pool`."""
    xp, gaps = namespace(x), namespace(x).isnan(x)
    for p, column in enumerate(columns):
        if column.is_categorical or column.learns_missing:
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


def gap_variances(columns: Sequence[Column], fit: Fit, x: Array, y: np.ndarray) -> np.ndarray | None:
    """What a missing value in each column adds to the squared error of training rows, beyond the predicted variance.

    Constant noise cannot tell that such rows are harder to predict.
    """
    if not (chosen := [p for p, column in enumerate(columns) if column.learns_missing]):
        return None
    rows, variances = each(_rows_with_gaps, x, chosen, within(fit.wild_rows, x)), np.zeros(len(columns))
    excess, is_missing = gathered(_excess, fit, x, y, rows, total(len, rows) // _JUDGED_ROWS + 1, chosen)
    is_clear = excess @ is_missing > _SIGNIFICANT * np.sqrt(excess**2 @ is_missing)
    if not is_clear.any():
        return None
    variances[np.array(chosen)[is_clear]] = nnls(is_missing[:, is_clear], excess)[0]
    return variances


def _rows_with_gaps(x: Array, chosen: list[int], wild: np.ndarray) -> np.ndarray:
    return np.setdiff1d(np.flatnonzero(to_numpy(sum(namespace(x).isnan(x[:, p]) for p in chosen))), wild)


def _excess(fit: Fit, x: Array, y: np.ndarray, rows: np.ndarray, step: int, chosen: list[int]) -> tuple[Array, Array]:
    x, y = to_numpy(x[move(rows[::step], namespace(x))]), y[rows[::step]]
    excess = np.empty(len(y))
    for block in row_blocks(len(x), fit.row_size, np):
        distribution = Predictive(*fit.predictive(x[block]))
        excess[block] = (y[block] - distribution.mean()) ** 2 - distribution.var()
    return excess, 1.0 * np.isnan(x[:, chosen])


def predictive(fit: Fit, variances: np.ndarray | None, x: Array) -> tuple[Array, Array, Array]:
    """That of the fit, with its `gap_variances`."""
    xp, (weights, means, stds) = namespace(x), fit.predictive(x)
    if variances is not None:
        stds = xp.sqrt(stds**2 + (xp.isnan(x) * move(variances, xp)).sum(axis=1, keepdims=True))
    return weights, means, stds
