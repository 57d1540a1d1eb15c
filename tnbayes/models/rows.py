"""The training rows, from the user's table to a solver's. Each step works alike on a table and on Dask's shards."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tnbayes.backend import Array, move, namespace, to_numpy
from tnbayes.backend.arrays import is_dask
from tnbayes.backend.shards import Sharded, each, first_rows, gathered, kept, total
from tnbayes.inference.copies import row_hashes
from tnbayes.models.columns import Column
from tnbayes.models.table import Table, as_table, check_weights, encode, tally
from tnbayes.models.tally import Tally
lazy from tnbayes.distributed.partitions import as_shards


class Rows(NamedTuple):
    """Encoded rows. Those of weight 0 are gone, and the others' weights average 1."""

    x: Array
    y: Any
    weights: Any
    dropped: np.ndarray  # positions in the user's table

    def in_table(self, positions: np.ndarray) -> np.ndarray:
        """Where some of these rows were in the user's table."""
        return positions + np.searchsorted(self.dropped - np.arange(len(self.dropped)), positions, "right")

    def digest(self) -> int:
        """The same wherever the shards end."""
        return int(total(_digest, self.x, self.y, self.weights, first_rows(self.x))[0])


class Source:
    """The user's X, y and sample_weight, or their partitions.

    Attributes:
        labels: of the columns; empty for an array.
        y: as it was given, until the estimator puts numbers in its place.
        weights: checked, and at most 1; or None.
    """

    def __init__(self, X: Any, y: Any, sample_weight: Any) -> None:
        self._table: Any
        if is_dask(X):
            if getattr(X, "ndim", 2) != 2:
                raise ValueError(f"X must have 2 dimensions, got a Dask collection of {X.ndim}.")
            self._table, y, sample_weight = as_shards(X, y=y, sample_weight=sample_weight)
            self.labels, self.n_columns = list(getattr(X, "columns", ())), X.shape[1]
            self.n_rows = self._table.of(self._table.sizes)
        else:
            self._table = as_table(X)
            self.labels, (self.n_rows, self.n_columns) = self._table.labels, self._table.data.shape
        self.y, self.weights = y, None
        if sample_weight is not None:
            self.weigh(self.checked(check_weights, sample_weight, self.n_rows))

    def checked(self, function: Callable, *arguments: Any) -> Any:
        """`each`, for a function whose errors name a row."""
        return each(_located, first_rows(self._table), function, *arguments)

    def weigh(self, weights: Any) -> None:
        """Multiply the rows' weights by others."""
        weights = weights if self.weights is None else each(operator.mul, self.weights, weights)
        if not (largest := gathered(_largest, weights).max()):
            raise ValueError("sample_weight must hold at least one weight that is not zero.")
        self.weights = each(operator.truediv, weights, largest)

    def tallies(self) -> Iterator[Tally]:
        """One at a time, to bound the memory."""
        for p in range(self.n_columns):
            yield total(_located, first_rows(self._table), _tally, self._table, self.labels, p, self.weights)

    def rows(self, columns: Sequence[Column], wanted: list) -> Rows:
        x, y, dropped = self.checked(_encoded, self._table, wanted, columns), self.y, np.zeros(0, np.intp)
        weights = each(np.ones, self.n_rows) if self.weights is None else self.weights
        if self.weights is not None and len(dropped := gathered(_weightless, weights, first_rows(x))):
            x, y, weights = (kept(values, each(operator.gt, weights, 0)) for values in (x, y, weights))
        weights = each(operator.truediv, weights, total(np.sum, weights) / len(weights))
        if isinstance(x, Sharded):
            x = x.regrouped()  # once: the cluster may be growing
            y, weights = y.regrouped(x.sizes), weights.regrouped(x.sizes)
        return Rows(x, y, weights, dropped)


def refuse_unknown(columns: Sequence[Column], x: Array) -> None:
    """A warm start keeps the features, which have no function for a value of a new kind."""
    for column, count in zip(columns, total(_count_new, columns, x).tolist(), strict=True):
        if count:
            raise ValueError(
                f"Column {column.name!r} holds values that the first fit has no features for, in {count} rows: missing "
                "ones, new categories, or others than its one value then. Drop those rows, or set warm_start=False."
            )


def redistributed(columns: Sequence[Column], rows: Rows) -> list[Column]:
    """The columns with the distributions of these rows."""
    return [column.redistributed(total(_tally, rows.x, [], p, rows.weights)) for p, column in enumerate(columns)]


def _count_new(columns: Sequence[Column], x: Array) -> np.ndarray:
    return np.array([int(column.is_new(own).sum()) for column, own in zip(columns, x.T, strict=True)])


def _located(first: int, function: Callable, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except (TypeError, ValueError) as error:
        if first:
            error.add_note(f"That is in the partition that begins at row {first}, from which its rows are counted.")
        raise


def _tally(table: Any, labels: list, p: int, weights: np.ndarray | None) -> Tally:
    if labels and not isinstance(table, Table):  # the other columns of a partition are not converted
        table, p = as_table(table, labels[p : p + 1]), 0
    return tally(as_table(table), p, weights)


def _encoded(table: Any, wanted: list, columns: Sequence[Column]) -> Array:
    return encode(columns, as_table(table, wanted))


def _largest(weights: np.ndarray) -> np.ndarray:
    return weights.max(keepdims=True)


def _weightless(weights: np.ndarray, first: int) -> np.ndarray:
    return first + np.flatnonzero(weights == 0)


def _digest(x: Array, y: np.ndarray, weights: np.ndarray, first: int) -> np.ndarray:
    """Weights count in single precision: their mean has been summed shard by shard."""
    others = first + np.arange(len(y)), *y.reshape(len(y), -1).T, weights.astype(np.float32)
    return to_numpy(row_hashes(*x.T, *(move(values, namespace(x)) for values in others))).sum(keepdims=True)
