"""Work on rows, whether they are here or spread over a cluster.

A solver touches its rows only through `each`, `total` and `gathered`. On arrays, these just call the function. If an
argument is `Sharded`, the function runs once for each shard, where that lies, and gets the shard's part in its place.
Such a function must leave its arguments as they are, since a shard that is lost is computed again; and it must `move`
small arguments to the device of its rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from tnbayes.backend.arrays import Array, move, namespace, order_statistics

STAND_IN_SIZE = 2**16


class Sharded(ABC):
    """One value for each shard. Shard i stands for `sizes[i]` consecutive rows, and none is empty."""

    sizes: Sequence[int]

    def __len__(self) -> int:
        return sum(self.sizes)

    @abstractmethod
    def each(self, function: Callable, arguments: tuple) -> Self:
        """Start the calls, and leave their results where they are."""

    @abstractmethod
    def fetch(self, function: Callable, arguments: tuple, combine: Callable[[list], Any]) -> Any:
        """Combine the calls' results, on the host. The order of that depends only on the number of shards."""

    @abstractmethod
    def of(self, values: Sequence[Any]) -> Self:
        """Small values of the caller's, one for each of these shards."""

    @abstractmethod
    def regrouped(self, sizes: Sequence[int] | None = None) -> Self:
        """The rows of arrays, moved into shards of these sizes or, by default, of the sizes that suit the cluster."""

    @abstractmethod
    def resized(self, sizes: Sequence[int]) -> Self:
        """The same parts, said to have other sizes, and without those whose size is now 0."""


def each(function: Callable, *arguments: Any) -> Any:
    """A value that stays with the rows."""
    sharded = _sharded(arguments)
    return function(*arguments) if sharded is None else sharded.each(function, arguments)


def total(function: Callable, *arguments: Any) -> Any:
    """A sum over the rows: the function gives a number, an array, or a tuple of them."""
    sharded = _sharded(arguments)
    return function(*arguments) if sharded is None else sharded.fetch(function, arguments, _added)


def gathered(function: Callable, *arguments: Any) -> Any:
    """The shards' arrays, or tuples of them, joined along the first axis."""
    sharded = _sharded(arguments)
    return function(*arguments) if sharded is None else sharded.fetch(function, arguments, _joined)


def first_rows(rows: Array | Sharded) -> Any:
    """An argument that gives each shard the position of its first row."""
    return rows.of(np.cumsum([0, *rows.sizes[:-1]]).tolist()) if isinstance(rows, Sharded) else 0


def within(positions: np.ndarray, rows: Array | Sharded) -> Any:
    """An argument that gives each shard its own of some sorted positions, counted from its first row."""
    if not isinstance(rows, Sharded):
        return positions
    return rows.of(_split(positions, rows.sizes))


def take(rows: Array | Sharded, positions: np.ndarray) -> Any:
    """The rows at sorted positions, which stay where they are."""
    taken = each(_take, rows, within(positions, rows))
    return taken.resized([len(own) for own in _split(positions, rows.sizes)]) if isinstance(rows, Sharded) else taken


def kept(rows: Array | Sharded, mask: Array | Sharded) -> Any:
    """The rows where a mask on the host is true."""
    taken = each(_take, rows, each(np.flatnonzero, mask))
    return taken.resized(gathered(_count, mask).tolist()) if isinstance(rows, Sharded) else taken


def beside(values: Array | Sharded, rows: Array | Sharded, dtype: Any = None) -> Any:
    """Values for each row, on the device of those rows."""
    return each(_beside, values, rows, dtype)


def cast(values: Array | Sharded, dtype: Any) -> Any:
    return beside(values, values, dtype)


def marginal(values: Array | Sharded, column: int | None = None) -> Array:
    """A vector, or a table's column. For a sharded one, evenly spaced order statistics stand in: all, if few."""
    if isinstance(values, Sharded):
        return gathered(_order_statistics, values, column, -(-len(values) // STAND_IN_SIZE))
    return values if column is None else values[:, column]


def _sharded(arguments: tuple) -> Sharded | None:
    return next((argument for argument in arguments if isinstance(argument, Sharded)), None)


def _added(parts: list) -> Any:
    if isinstance(parts[0], tuple):
        return tuple(_added(list(values)) for values in zip(*parts, strict=True))
    return sum(parts[1:], parts[0])


def _joined(parts: list) -> Any:
    if isinstance(parts[0], tuple):
        return tuple(map(np.concatenate, zip(*parts, strict=True)))
    return np.concatenate(parts)


def _split(positions: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    starts = np.cumsum([0, *sizes[:-1]])
    return [
        own - start for own, start in zip(np.split(positions, positions.searchsorted(starts[1:])), starts, strict=True)
    ]


def _take(rows: Array, positions: np.ndarray) -> Array:
    return rows[move(positions, namespace(rows))]


def _count(mask: np.ndarray) -> np.ndarray:
    return mask.sum(keepdims=True)


def _beside(values: Array, rows: Array, dtype: Any) -> Array:
    return move(values, namespace(rows), dtype)


def _order_statistics(values: Array, column: int | None, step: int) -> Array:
    count = max(min(2, len(values)), len(values) // step)  # with both extremes
    return order_statistics(marginal(values, column), np.linspace(0, 1, count))
