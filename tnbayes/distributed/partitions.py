"""The partitions of Dask's arrays, frames and series: as shards to fit on, and as lazy results of a function."""

import operator
import re
from collections.abc import Callable, Sequence
from itertools import islice, pairwise, repeat
from typing import Any

import dask
import dask.array
import numpy as np
lazy import pandas
lazy from dask.dataframe.dask_expr._expr import are_co_aligned

from tnbayes.backend import namespace, to_numpy
from tnbayes.backend.arrays import is_dask
from tnbayes.backend.shards import each, gathered
from tnbayes.distributed.futures import Futures, current_client


def as_shards(table: Any, **others: Any) -> list[Futures | None]:
    """A table's partitions, but for the empty ones, and the same rows of some vectors or narrow tables, or None."""
    client, named = current_client(), {"X": table, **others}
    lazy = {name: _in_whole_rows(name, values) for name, values in named.items() if is_dask(values)}
    if are_of_one_frame(*lazy.values()):
        boxes = Futures(client, client.compute(_zipped(*lazy.values())), [])
        computed = [each(operator.getitem, boxes, k) for k in range(len(lazy))]
    else:
        columns = in_one_order(*lazy.values())
        futures = iter(client.compute([part for column in columns for part in column]))
        computed = [Futures(client, list(islice(futures, len(column))), []) for column in columns]
    shards = {name: own.resized(gathered(_length, own).tolist()) for name, own in zip(lazy, computed, strict=True)}
    if not len(rows := shards["X"]):
        raise ValueError("X must have at least one row, but all its partitions are empty.")
    for name, values in others.items():
        if values is not None and (n_rows := len(shards.get(name, values))) != len(rows):
            raise ValueError(f"{name} must hold one value for each of the {len(rows)} rows of X, got {n_rows}.")
        if name in shards and shards[name].sizes != rows.sizes:
            shards[name] = each(np.asarray, shards[name]).regrouped(rows.sizes)
        elif name not in shards and values is not None:
            sliceable = getattr(values, "iloc", values if namespace(values) is np else to_numpy(values))
            spans = pairwise(np.cumsum([0, *rows.sizes]).tolist())
            shards[name] = rows.of([sliceable[low:high] for low, high in spans])
    return [shards.get(name) for name in named]


def are_of_one_frame(*values: Any) -> bool:
    """Whether all are Dask frames or series that were made, partition by partition, from the same one."""
    if not all(hasattr(own, "map_partitions") for own in values):
        return False
    return are_co_aligned(*(own.expr for own in values))


def in_one_order(*collections: Any) -> list[list]:
    """The partitions of collections that Dask computes apart, and so would shuffle or sort each in its own way."""
    columns = [_partitions(_in_whole_rows("X", collection)) for collection in collections]
    graphs = (
        own.dask if isinstance(own, dask.array.Array) else parts[0].dask
        for own, parts in zip(collections, columns, strict=True)
    )
    names = ({key[0] if isinstance(key, tuple) else key for key in graph} for graph in graphs)
    if len({frozenset(name for name in own if re.search("shuffle|hash-?join", name)) for own in names}) > 1:
        raise ValueError(
            "X and what goes with it come from a frame that Dask would sort or shuffle once for each, so their rows "
            "may not match. Give them as columns of that frame, not as arrays, or call its persist() first."
        )
    return columns


def by_partition(function: Callable, table: Any, arguments: Sequence, example: Any, axis: int = 0) -> Any:
    """`function(partition, *arguments)` as a lazy array, or a tuple of them, like `example`. Rows lie along `axis`.

    An argument that is a Dask collection must be partitioned as the table is.
    """
    table, examples = _in_whole_rows("X", table), example if isinstance(example, tuple) else (example,)
    empty = tuple(np.take(own, [], axis) for own in examples)
    results = _calls(_Partition(function, empty), table, arguments)
    sizes = table.chunks[0] if isinstance(table, dask.array.Array) else [np.nan] * len(results)
    arrays = []
    for k, own in enumerate(empty):
        shapes = [(*own.shape[:axis], size, *own.shape[axis + 1 :]) for size in sizes]
        blocks = [dask.array.from_delayed(r[k], shape, own.dtype) for r, shape in zip(results, shapes, strict=True)]
        arrays.append(dask.array.concatenate(blocks, axis, allow_unknown_chunksizes=True))
    return tuple(arrays) if isinstance(example, tuple) else arrays[0]


def fetched(function: Callable, table: Any, arguments: Sequence) -> list[np.ndarray]:
    """The function's tuples of vectors, computed for each partition and joined."""
    results = dask.compute(*_calls(_Partition(function, ()), table, arguments))
    return [np.concatenate(parts) for parts in zip(*filter(None, results), strict=True)]


def _calls(function: Callable, table: Any, arguments: Sequence) -> list:
    shared = dask.delayed(function, traverse=False, pure=False)  # so that a model travels once
    return [dask.delayed(_called, pure=False)(shared, parts) for parts in _zipped(table, *arguments)]


def _zipped(table: Any, *others: Any) -> list:
    """For each partition of the table, a `Delayed` of it and of its part of the others, or of them as they are.

    Parts of one frame stay one expression. Apart, each would be read in partitions of its own, and shuffled anew.
    """
    if are_of_one_frame(table, *filter(is_dask, others)):
        settings = {"meta": (None, object), "align_dataframes": False, "enforce_metadata": False}
        return [box.iloc[0] for box in table.map_partitions(_boxed, *others, **settings).to_delayed()]
    lazy = iter(in_one_order(table, *filter(is_dask, others)))
    columns = [next(lazy) if is_dask(own) else repeat(own) for own in (table, *others)]
    if len(set(counts := [len(column) for column in columns if isinstance(column, list)])) > 1:
        raise ValueError(f"X is computed in {counts[0]} partitions, and its argument in {counts[1]}. Make them alike.")
    return [dask.delayed(parts) for parts in zip(*columns, strict=False)]


class _Partition:
    def __init__(self, function: Callable, empty: tuple) -> None:
        self._function, self._empty = function, empty

    def __call__(self, rows: Any, *arguments: Any) -> tuple:
        if not len(rows):
            return self._empty
        result = self._function(rows, *arguments)
        return tuple(map(to_numpy, result if isinstance(result, tuple) else (result,)))


def _called(function: Callable, arguments: Sequence) -> Any:
    return function(*arguments)


def _boxed(*parts: Any) -> Any:
    return pandas.Series([parts], dtype=object)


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
