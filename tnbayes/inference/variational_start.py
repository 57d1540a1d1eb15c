"""Where the variational parameters start, and how fast each may move.

Every factor starts near the constant 1, so that products of any number of them neither vanish nor explode. Adam moves
all parameters about equally far, and the steps of those that serve every component add up. So at a high rank, they
are slowed down.
"""

import math
from typing import NamedTuple

import numpy as np

from tnbayes.backend import Array, move, namespace, to_numpy
from tnbayes.kernels.elbo import Parameters

_VARIANCE = 1e-3  # of a weight, times the number of columns
_SAMPLE = 2048  # rows
_LIVE = 0.01  # the least mean square of a function that counts, as a share of its column's largest


class Start(NamedTuple):
    parameters: Parameters
    slowness: Parameters  # as in `kernels.elbo.ArraySteps`


def mean_field_start(shape: tuple[int, int, int], generator: np.random.Generator) -> Start:
    q, _ = start = _common_start(shape, None)
    q.shift[...], q.log_variance[...] = _shifts(shape, shape, generator), math.log(_VARIANCE / shape[0])
    return start


def structured_start(features: Array, rank: int, mean_rank: int, generator: np.random.Generator) -> Start:
    """Each term of the mean is one function of one column, so the first steps are those of a mean field.

    Low degrees come first, and the constant last. Where columns outnumber the terms, several share one. The more of
    the functions the terms hold, the less the column and basis factors have to move.
    """
    n_rows, n_columns, dim = features.shape
    q, slowness = start = _common_start(shape := (n_columns, dim, rank), mean_rank)
    rows = move(generator.choice(n_rows, min(n_rows, _SAMPLE), replace=False), namespace(features))
    functions = [_live_functions(phi) for phi in to_numpy(features[rows]).astype(np.float64).transpose(1, 0, 2)]
    order = sorted((k or dim, p, k) for p, own in enumerate(functions) for k in range(len(own)))
    for term, (_, p, k) in enumerate(order[: max(mean_rank, n_columns)]):
        q.column_factor[p, term % mean_rank], q.basis_factor[:, term % mean_rank] = 1, functions[p][k]
    q.component_factor[...] = _shifts(shape, q.component_factor.shape, generator)
    q.component_log_variance[...] = math.log(_VARIANCE / n_columns)
    slowness.column_factor[...] = slowness.basis_factor[...] = _crowding(rank) ** min(1, mean_rank / len(order)) - 1
    return start


def _common_start(shape: tuple[int, int, int], mean_rank: int | None) -> Start:
    (q, slowness), rank = (Parameters.zeros(shape, mean_rank, np.float64) for _ in range(2)), shape[2]
    q.weights[:] = (-1.0) ** np.arange(rank) / math.sqrt(rank * _crowding(rank))
    q.intercept[:], slowness.weights[:] = -q.weights.sum(), _crowding(rank) - 1
    return Start(q, slowness)


def _crowding(rank: int) -> float:
    return max(1, rank / 10)


def _shifts(shape: tuple[int, int, int], size: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
    """They grow as the components' weights shrink, so that f starts with about the same spread at any rank."""
    return generator.normal(0, math.sqrt(min(1, 0.01 * _crowding(shape[2])) / shape[0]), size)


def _live_functions(phi: np.ndarray) -> list[np.ndarray]:
    """Unit weights of functions that span a column's features at its rows, in order. Few values need few of them."""
    gram, functions = phi.T @ phi, []
    least = _LIVE * gram.diagonal().max()
    for k in range(len(gram)):  # Cholesky's steps, but for those with a small pivot
        if gram[k, k] > least:
            functions.append(gram[k] / np.linalg.norm(gram[k]))
            gram -= np.outer(gram[k], gram[k] / gram[k, k])
    return functions
