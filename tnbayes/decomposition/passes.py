"""Where a tensor's blocks lie, and the passes over them that a sweep takes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tnbayes.backend.arrays import is_dask
from tnbayes.backend.shards import Sharded, each, total
from tnbayes.decomposition import tiles
lazy from tnbayes.distributed.chunks import on_workers

# The most that a pass leaves for later updates: a share of a file, which may dwarf memory, or of a worker's block.
FILE_SHARE, BLOCK_SHARE, _MOST_BYTES = 1 / 32, 1 / 4, 2**30


@dataclass
class Blocks:
    boxes: list[tiles.Box]
    parts: tiles.Block | Sharded
    reading: tiles.Reading
    largest: list[int]  # the shape of the largest block,
    room: float  # and the values that a pass may leave of it

    @classmethod
    def of(cls, tensor: Any, marks: dict[str, Any], dtype: np.dtype, n_jobs: int) -> Self:
        if is_dask(tensor):
            (boxes, parts), share = on_workers(tiles.Block, tensor, marks), BLOCK_SHARE
            n_jobs = 1  # Dask has the threads
        else:
            boxes, parts, share = [tuple(slice(0, n) for n in tensor.shape)], tiles.Block(tensor, marks), FILE_SHARE
        largest = max(([span.stop - span.start for span in box] for box in boxes), key=math.prod)
        room = min(share * math.prod(largest) * tensor.itemsize, _MOST_BYTES) / dtype.itemsize
        return cls(boxes, parts, tiles.Reading(dtype, n_jobs), largest, room)

    def deal(self, value: Callable[[tiles.Box], Any]) -> Any:
        """An argument that gives each block the value for its box."""
        values = [value(box) for box in self.boxes]
        return self.parts.of(values) if isinstance(self.parts, Sharded) else values[0]


class Passes:
    """`Products` of `w x`, with the first list of `columns`. The same passes give those of w, with any second list.

    A pass keeps the modes of as many coming updates as there is room for, and what it leaves stays with the blocks.
    """

    def __init__(self, blocks: Blocks, columns: list[list[np.ndarray]], free: tuple[int, ...]) -> None:
        self.columns, self.all_columns, self._blocks, self._free = columns[0], columns, blocks, free
        self._kept: list[int] = []

    def forget(self) -> None:
        if len(self._kept) < len(self._free):  # else only fixed modes were summed out
            self._kept = []

    def mttkrp(self, mode: int) -> np.ndarray:
        blocks = self._blocks
        own = blocks.deal(lambda box: [rows_within(columns, box) for columns in self.all_columns])
        if mode not in self._kept:
            self._kept, self._partials = self._to_keep(mode), None  # the old ones go first
            self._partials = each(tiles.contract, blocks.parts, own, self._kept, blocks.reading)
        self.results = [np.zeros_like(columns[mode]) for columns in self.all_columns]
        for box, parts in zip(blocks.boxes, total(tiles.finish, self._partials, own, self._kept, mode), strict=True):
            for result, part in zip(self.results, parts, strict=True):
                result[0, box[mode]] += part
        return self.results[0]

    def _to_keep(self, mode: int) -> list[int]:
        at, sizes, width = self._free.index(mode), self._blocks.largest, sum(c[0].shape[2] for c in self.all_columns)
        kept = (self._free[at:] + self._free[:at])[: len(sizes) - 1]
        while len(kept) > 1 and width * math.prod(sizes[mode] for mode in kept) > self._blocks.room:
            kept = kept[:-1]
        return sorted(kept)


class Alongside:
    """The `Products` of w that some `Passes` have just made."""

    def __init__(self, passes: Passes) -> None:
        self.columns, self._passes = passes.all_columns[1], passes

    def forget(self) -> None:
        pass

    def mttkrp(self, mode: int) -> np.ndarray:
        return self._passes.results[1]


def rows_within(factors: list[np.ndarray], box: tiles.Box) -> list[np.ndarray]:
    return [factor[:, span] for factor, span in zip(factors, box, strict=True)]
