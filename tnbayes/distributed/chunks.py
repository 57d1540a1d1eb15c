"""The chunks of a Dask tensor, as blocks on the workers."""

from collections.abc import Callable
from itertools import accumulate, pairwise, product
from typing import Any

import dask.array
import numpy as np
from distributed import futures_of

from tnbayes.backend.arrays import is_dask
from tnbayes.distributed.futures import Futures, current_client


def on_workers(block: Callable, tensor: Any, marks: dict[str, Any]) -> tuple[list[tuple[slice, ...]], Any]:
    """Where each chunk that is not empty lies, and the `block` of its cells and its part of the marks."""

    def by_chunk(array: Any) -> np.ndarray:
        chunks = tuple(own if size > 1 else (1,) for own, size in zip(tensor.chunks, array.shape, strict=True))
        array = array.rechunk(chunks) if is_dask(array) else dask.array.from_array(array, chunks)
        return np.broadcast_to(array.to_delayed(), tensor.numblocks)

    cells, cut = tensor.to_delayed(), {name: by_chunk(array) for name, array in marks.items()}
    spans = [[slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))] for sizes in tensor.chunks]
    boxes, blocks = [], []
    for box, index in zip(product(*spans), np.ndindex(cells.shape), strict=True):
        if all(span.stop > span.start for span in box):
            boxes.append(box)
            blocks.append(dask.delayed(block)(cells[index], {name: cut[name][index] for name in cut}))
    if futures_of(tensor):  # persisted: dealing the blocks out would copy them from worker to worker
        return boxes, Futures(client := current_client(), client.compute(blocks), [1] * len(blocks))
    return boxes, Futures.of_blocks(blocks, [1] * len(blocks))
