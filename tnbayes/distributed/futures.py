"""`Sharded`, as futures on a Dask cluster. Dask schedules the calls, and repeats those whose results are lost."""

import threading
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, pairwise
from typing import Any, Self

import dask
import numpy as np
from distributed import Client, get_client

from tnbayes.backend import namespace, to_numpy
from tnbayes.backend.shards import Sharded

_FAN_IN = 8  # results that one process combines
_MOST_ROWS = 2**22  # of a shard
# An idle worker would steal a task, and drag its rows over. Dask has no option against that but pinning tasks to a
# worker, for which they would wait for ever if it died. It does leave tasks of this name alone.
_UNSTOLEN = "split-shuffle"
_configuring = threading.Lock()


def current_client() -> Client:
    try:
        return get_client()
    except ValueError:
        raise RuntimeError(
            "Dask input needs a cluster. `dask.distributed.Client()` starts one on this machine."
        ) from None


def thread_addresses(client: Client) -> list[str]:
    """A worker's address for each thread of the cluster, the workers taking turns."""
    client.wait_for_workers(1)
    threads = client.nthreads()
    return [address for turn in range(max(threads.values())) for address in sorted(threads) if turn < threads[address]]


@dataclass(frozen=True, eq=False)
class Futures(Sharded):
    client: Client
    parts: Sequence[Any]
    sizes: Sequence[int]

    @classmethod
    def of_blocks(cls, blocks: Sequence[Any], sizes: Sequence[int]) -> Self:
        """Compute `Delayed` blocks, dealt out evenly among the workers. A dead worker's go to the others."""
        client = current_client()
        placed = []
        for block, address in zip(blocks, cycle(thread_addresses(client))):
            with dask.annotate(workers=[address], allow_other_workers=True):
                placed.append(dask.delayed(_same)(block))
        return cls(client, client.compute(placed, optimize_graph=False), sizes)

    def each(self, function: Callable, arguments: tuple) -> Self:
        return replace(self, parts=self._map(_Call(function, arguments, to_host=False), arguments))

    def fetch(self, function: Callable, arguments: tuple, combine: Callable[[list], Any]) -> Any:
        results = self._map(_Call(function, arguments, to_host=True), arguments)
        while len(results) > _FAN_IN:
            groups = [results[first : first + _FAN_IN] for first in range(0, len(results), _FAN_IN)]
            results = self.client.map(combine, groups, pure=False)
        return combine(self.client.gather(results))

    def of(self, values: Sequence[Any]) -> Self:
        return replace(self, parts=values)

    def regrouped(self, sizes: Sequence[int] | None = None) -> Self:
        """By default there are as many for every thread, and they are equal whatever the partitions were."""
        addresses, starts = thread_addresses(self.client), np.cumsum([0, *self.sizes])
        if sizes is None:
            count = min(len(self), len(addresses) * -(-len(self) // (len(addresses) * _MOST_ROWS)))
            sizes = np.diff(np.arange(count + 1) * len(self) // count).tolist()
        shards = []
        for (low, high), address in zip(pairwise(np.cumsum([0, *sizes]).tolist()), cycle(addresses)):
            pieces = [
                self.client.submit(_rows, self.parts[i], max(0, low - starts[i]), high - starts[i], key=_key("rows"))
                for i in range(starts.searchsorted(low, "right") - 1, starts.searchsorted(high))
            ]
            home = {"workers": [address], "allow_other_workers": True}
            shards.append(self.client.submit(np.concatenate, pieces, key=_key("shard"), **home))
        return replace(self, parts=shards, sizes=sizes)

    def resized(self, sizes: Sequence[int]) -> Self:
        parts = [part for part, size in zip(self.parts, sizes, strict=True) if size]
        return replace(self, parts=parts, sizes=[size for size in sizes if size])

    def _map(self, call: _Call, arguments: tuple) -> list[Any]:
        """A model travels inside the call, however large. Scattered instead, it could not be recovered."""
        parts = [argument.parts for argument in arguments if isinstance(argument, Futures)]
        assert all(argument.sizes == self.sizes for argument in arguments if isinstance(argument, Futures))
        with _configuring, dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**60}):
            return self.client.map(call, *parts, key=[_key(call.name) for _ in self.parts])


class _Call:
    """A function with its small arguments, which Dask would otherwise search for futures."""

    def __init__(self, function: Callable, arguments: tuple, *, to_host: bool) -> None:
        self.name, self._function, self._to_host = function.__name__.strip("_"), function, to_host
        self._arguments = [Sharded if isinstance(argument, Sharded) else argument for argument in arguments]

    def __call__(self, *parts: Any) -> Any:
        remaining = iter(parts)
        with np.errstate(all="ignore"):  # the solver reports a divergence
            result = self._function(*(next(remaining) if value is Sharded else value for value in self._arguments))
        return _on_host(result) if self._to_host else result


def _on_host(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_on_host, result))
    return result if namespace(result) is np else to_numpy(result)


def _key(name: str) -> str:
    return f"{_UNSTOLEN}-{uuid.uuid4().int}-{name}"


def _rows(part: Any, start: int, stop: int) -> Any:
    return part[start:stop]


def _same(block: Any) -> Any:
    return block
