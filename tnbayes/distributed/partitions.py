"""The partitions of Dask's arrays, frames and series: as shards to fit on, and as lazy results of a function."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import dask
import dask.array
import numpy as np

from tnbayes.backend import to_numpy
from tnbayes.backend.arrays import is_dask
from tnbayes.backend.shards import each, gathered
from tnbayes.distributed.futures import Futures, current_client


def as_shards(table: Any, **others: Any) -> list[Futures | None]:
    """A table's partitions, but for the empty ones, and the same rows of some vectors or narrow tables, or None.

    All are computed together, so that a source whose order can change, such as a shuffle, has one order for all.
    """
    client, named = current_client(), {"X": table, **others}
    lazy = {name: _in_whole_rows(name, values) for name, values in named.items() if is_dask(values)}
    shards = {}
    for are_arrays in (True, False):  # Dask cannot optimise the two kinds together
        names = [name for name, values in lazy.items() if isinstance(values, dask.array.Array) == are_arrays]
        for name, collection in zip(
            names, client.persist([lazy[name] for name in names]) if names else (), strict=True
        ):
            parts = Futures(client, client.compute(_partitions(collection)), [])
            shards[name] = parts.resized(gathered(_length, parts).tolist())
    if not len(rows := shards["X"]):
        raise ValueError("X must have at least one row, but all its partitions are empty.")
    for name, values in others.items():
        if values is not None and (n_rows := len(shards.get(name, values))) != len(rows):
            raise ValueError(f"{name} must hold one value for each of the {len(rows)} rows of X, got {n_rows}.")
        if name in shards and shards[name].sizes != rows.sizes:
            shards[name] = each(np.asarray, shards[name]).regrouped(rows.sizes)
        elif name not in shards and values is not None:
            spans = pairwise(np.cumsum([0, *rows.sizes]).tolist())
            shards[name] = rows.of([getattr(values, "iloc", to_numpy(values))[low:high] for low, high in spans])
    return [shards.get(name) for name in named]


def by_partition(function: Callable, table: Any, arguments: Sequence, example: Any, axis: int = 0) -> Any:
    """`function(partition, *arguments)` as a lazy array, or a tuple of them, like `example`. Rows lie along `axis`.

    An argument that is a Dask collection must be partitioned as the table is.
    """
    table, examples = _in_whole_rows("X", table), example if isinstance(example, tuple) else (example,)
    columns = [_partitions(table)]
    for argument in arguments:
        parts = (
            _partitions(_in_whole_rows("An argument", argument)) if is_dask(argument) else [argument] * len(columns[0])
        )
        if len(parts) != len(columns[0]):
            raise ValueError(f"X has {len(columns[0])} partitions and an argument has {len(parts)}. Make them alike.")
        columns.append(parts)
    empty = tuple(np.take(own, [], axis) for own in examples)
    call = dask.delayed(_Partition(function, empty), traverse=False, pure=False)  # so that the model travels once
    results = [dask.delayed(_called, pure=False)(call, *parts) for parts in zip(*columns, strict=True)]
    sizes = table.chunks[0] if isinstance(table, dask.array.Array) else [np.nan] * len(results)
    arrays = []
    for k, own in enumerate(empty):
        shapes = [(*own.shape[:axis], size, *own.shape[axis + 1 :]) for size in sizes]
        blocks = [dask.array.from_delayed(r[k], shape, own.dtype) for r, shape in zip(results, shapes, strict=True)]
        arrays.append(dask.array.concatenate(blocks, axis, allow_unknown_chunksizes=True))
    return tuple(arrays) if isinstance(example, tuple) else arrays[0]


class _Partition:
    def __init__(self, function: Callable, empty: tuple) -> None:
        self._function, self._empty = function, empty

    def __call__(self, rows: Any, *arguments: Any) -> tuple:
        if not len(rows):
            return self._empty
        result = self._function(rows, *arguments)
        return tuple(map(to_numpy, result if isinstance(result, tuple) else (result,)))


def _called(function: Callable, *arguments: Any) -> Any:
    return function(*arguments)


def _in_whole_rows(name: str, collection: Any) -> Any:
    if not hasattr(collection, "ndim"):
        raise TypeError(f"{name} must be a Dask array, frame or series, got a {type(collection).__name__}.")
    is_cut = isinstance(collection, dask.array.Array) and max(collection.numblocks[1:], default=1) > 1
    return collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1)) if is_cut else collection


def _partitions(collection: Any) -> list:
    parts = collection.to_delayed()
    return parts.ravel().tolist() if isinstance(parts, np.ndarray) else parts


def _length(part: Any) -> np.ndarray:
    return np.array([len(part)])
