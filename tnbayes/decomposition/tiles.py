"""Passes over one block of a tensor, a tile at a time, so that only a tile is ever converted or copied.

The functions run where the block lies. Their indices and rows of factors are the block's own.
"""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from tnbayes.backend.threads import Workers
from tnbayes.decomposition.dense import Dense, khatri_rao, squared_residual
from tnbayes.decomposition.observations import NothingObservedError
from tnbayes.decomposition.weights import cell_weights
from tnbayes.kernels import form_for

type Box = tuple[slice, ...]

TILE = 2**20  # cells
_DEPTH = 64  # cells of a tile that add to one value of a pass's result, at least: writing that then costs little


class Block(NamedTuple):
    tensor: np.ndarray  # of any type and strides, and perhaps masked
    marks: dict[str, np.ndarray]  # see `tnbayes.decomposition.weights`


class Reading(NamedTuple):
    """How a tile's cells become the solvers' x and w."""

    dtype: np.dtype
    n_jobs: int
    divisor: float = 1.0
    mean_weight: float | None = None  # None if w is 1 everywhere


class Survey(NamedTuple):
    """What the first pass finds in a box, in the user's units."""

    norm: float
    n_observed: int
    weight: float  # summed
    is_weighted: bool
    seen: list[np.ndarray]  # for each mode, whether each slice has an observed cell
    fibres: list[np.ndarray]  # for each mode, the picked fibres of `w x`, (some, size)


class _Scratch(threading.local):
    """Each thread's buffers for a pass. Fresh pages for every tile would cost more than the arithmetic."""

    def like(self, tile: np.ndarray, name: str, dtype: np.dtype) -> np.ndarray:
        if len(vars(self).get(name, ())) < tile.size:
            vars(self)[name] = np.empty(tile.size, dtype)
        return vars(self)[name][: tile.size].reshape(tile.shape)


def survey(block: Block, picks: list[np.ndarray], reading: Reading) -> list[Survey]:
    """`picks` has, for each mode, the other modes' indices of some fibres."""

    def of_tile(box: Box, scratch: _Scratch, workers: Workers) -> Survey | None:
        cells, modes = _cells(block, box, reading, scratch), np.argsort(_axes(block))
        x, w = (None if array is None else array.transpose(modes)[None] for array in cells)
        try:
            tile = Dense(x, w, workers)
        except NothingObservedError:
            return None
        (units,), (mean,), values = tile.units, tile.mean_weight, tile.shaped(tile.values)[0]
        fibres = [
            np.moveaxis(values, mode, -1)[*own] * (tile.scale[0] * units * mean)
            for mode, own in enumerate(picks_within(picks, box)[1])
        ]
        seen = [~slices[0] for slices in tile.unobserved()]
        norm, is_weighted = units * math.sqrt(mean) * (not tile.is_zero[0]), tile.is_weighted
        return Survey(norm, int(tile.n_observed[0]), mean * values.size, is_weighted, seen, fibres)

    return [merged(block.tensor.shape, picks, reading.dtype, _over_tiles(block, (), reading, of_tile))]


def merged(
    shape: Sequence[int], picks: list[np.ndarray], dtype: np.dtype, parts: Iterable[tuple[Box, Survey | None]]
) -> Survey:
    """The survey of a whole, from those of its boxes. That of a box with no observed cell may be None."""
    seen, wide = [np.zeros(size, bool) for size in shape], np.promote_types(dtype, np.float64)
    fibres = [np.zeros((own.shape[1], size), wide) for own, size in zip(picks, shape, strict=True)]
    norm, n_observed, weight, is_weighted = 0.0, 0, 0.0, False
    for box, part in parts:
        is_weighted |= part is None or part.is_weighted
        if part is not None:
            norm, n_observed, weight = math.hypot(norm, part.norm), n_observed + part.n_observed, weight + part.weight
            for mode, rows in enumerate(picks_within(picks, box)[0]):
                seen[mode][box[mode]] |= part.seen[mode]
                fibres[mode][rows, box[mode]] = part.fibres[mode]
    return Survey(norm, n_observed, weight, is_weighted, seen, fibres)


def picks_within(picks: list[np.ndarray], box: Box) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """For each mode, which of the picked fibres cross a box; and their indices in it."""
    rows, own = [], []
    for mode, indices in enumerate(picks):
        starts, stops = np.array([(span.start, span.stop) for span in box[:mode] + box[mode + 1 :]]).T[..., None]
        rows.append(np.flatnonzero(((starts <= indices) & (indices < stops)).all(axis=0)))
        own.append(indices[:, rows[-1]] - starts)
    return rows, own


def contract(block: Block, columns: list[list[np.ndarray]], kept: Sequence[int], reading: Reading) -> list[np.ndarray]:
    """Sum all but some sorted modes out of `w x` and, if there is a second list of `columns`, out of w.

    The columns are (1, size, width) for each mode, and each result is (the kept modes' sizes, width).
    """
    axes, shape = _axes(block), [block.tensor.shape[mode] for mode in kept]
    order = [*np.argsort([mode for mode in axes if mode in kept]), len(kept)]

    def of_tile(box: Box, scratch: _Scratch, workers: Workers) -> list[np.ndarray]:
        return [
            _sum_out(cells, [None if mode in kept else own[mode][:, box[mode]] for mode in axes], workers)
            for cells, own in zip(_weighted(block, box, reading, scratch), columns, strict=False)
        ]

    results = [np.zeros((*shape, own[0].shape[2]), reading.dtype) for own in columns]
    for box, parts in _over_tiles(block, kept, reading, of_tile):
        for result, part in zip(results, parts, strict=True):
            result[*(box[mode] for mode in kept)] += part.transpose(order)
    return results


def finish(
    partials: list[np.ndarray], columns: list[list[np.ndarray]], kept: Sequence[int], mode: int
) -> list[list[np.ndarray]]:
    """The MTTKRPs of one of the modes that `contract` kept."""
    with Workers(1) as workers:
        factors = [[None if other == mode else own[other] for other in kept] for own in columns]
        return [[_sum_out_partial(*pair, workers) for pair in zip(partials, factors, strict=True)]]


def residual(block: Block, factors: list[np.ndarray], scale: np.ndarray, reading: Reading) -> np.ndarray:
    def of_tile(box: Box, scratch: _Scratch, workers: Workers) -> np.ndarray:
        values, weights = (None if cells is None else cells[None] for cells in _weighted(block, box, reading, scratch))
        return squared_residual(values, weights, scale, [factors[m][:, box[m]] for m in _axes(block)], workers)

    return np.sum([part for _, part in _over_tiles(block, (), reading, of_tile)], axis=0)


def _axes(block: Block) -> list[int]:
    """The modes, from the slowest in memory to the fastest."""
    return sorted(range(block.tensor.ndim), key=lambda mode: -abs(block.tensor.strides[mode]))


def _over_tiles(block: Block, kept: Sequence[int], reading: Reading, function: Callable) -> Iterator[tuple[Box, Any]]:
    """Each tile's box and `function(box, scratch, workers)`, in the order of the file, whatever the threads."""
    shape, axes, depth = block.tensor.shape, _axes(block), _DEPTH
    sizes = [1] * len(shape)
    for mode in reversed(axes):
        if mode not in kept:
            sizes[mode] = min(shape[mode], depth)
            depth = -(-depth // sizes[mode])
    for mode in reversed(axes):
        most = max(sizes[mode], TILE * sizes[mode] // math.prod(sizes))
        sizes[mode] = -(-shape[mode] // -(-shape[mode] // most))  # of even size
    spans = [[slice(at, min(at + sizes[m], shape[m])) for at in range(0, shape[m], sizes[m])] for m in axes]
    boxes = [tuple(box[axes.index(mode)] for mode in range(len(shape))) for box in product(*spans)]
    scratch = _Scratch()
    with Workers(reading.n_jobs) as workers:
        for first in range(0, len(boxes), 8 * workers.count):
            some = boxes[first : first + 8 * workers.count]
            results = workers.map(partial(function, scratch=scratch, workers=workers.share(len(some))), some)
            yield from zip(some, results, strict=True)


def _cells(block: Block, box: Box, reading: Reading, scratch: _Scratch) -> tuple[np.ndarray, np.ndarray | None]:
    """A tile's x, contiguous, and the user's w. Their axes are in the order of memory."""
    axes, tile = _axes(block), block.tensor[box]
    own = {
        name: array[*(span if size > 1 else slice(None) for span, size in zip(box, array.shape, strict=True))]
        for name, array in block.marks.items()
    }
    x, w = np.asarray(tile).transpose(axes), cell_weights(tile, own, np)
    if x.dtype != reading.dtype or not (x.flags.c_contiguous and x.flags.aligned):
        x, cells = scratch.like(x, "x", reading.dtype), x
        x[...] = cells
    return x, None if w is None else w.transpose(axes)


def _weighted(block: Block, box: Box, reading: Reading, scratch: _Scratch) -> tuple[np.ndarray, Any]:
    """The solvers' `w x` and w, likewise."""
    x, given = _cells(block, box, reading, scratch)
    if reading.divisor != 1:
        with np.errstate(over="ignore"):  # in cells that are masked
            x = np.divide(x, reading.divisor, out=scratch.like(x, "x", x.dtype))
    if reading.mean_weight is None:
        return x, None
    w, out = scratch.like(x, "w", x.dtype), scratch.like(x, "w x", x.dtype)
    np.multiply(1 if given is None else given, np.float64(1 / reading.mean_weight), out=w)
    form_for("holes", x).weigh(x.reshape(-1), w.reshape(-1), out.reshape(-1))
    return out, w


def _sum_out(tile: np.ndarray, factors: list[Any], workers: Workers) -> np.ndarray:
    """Sum out the axes whose factor is not None. The result has the others, and then the factors' columns."""
    shape, kernels = tile.shape, form_for("contractions", tile)
    runs = [run for run in combinations(range(tile.ndim + 1), 2) if all(f is not None for f in factors[slice(*run)])]
    start, stop = min(runs, key=lambda run: (size := math.prod(shape[slice(*run)])) + tile.size / size)
    factor, before, after = khatri_rao(factors[start:stop]), math.prod(shape[:start]), math.prod(shape[stop:])
    out = kernels.empty((1, before, after, factor.shape[2]), tile)
    kernels.contract_tensor(tile.reshape(1, before, -1, after), factor, out, workers)
    return _sum_out_partial(out.reshape(*shape[:start], *shape[stop:], -1), factors[:start] + factors[stop:], workers)


def _sum_out_partial(array: np.ndarray, factors: list[Any], workers: Workers) -> np.ndarray:
    """The same, for an array that has the columns already."""
    kernels = form_for("contractions", array)
    for axis, factor in reversed(list(enumerate(factors))):
        if factor is not None:
            shape, before, after = array.shape, math.prod(array.shape[:axis]), math.prod(array.shape[axis + 1 : -1])
            out = kernels.empty((1, before, after, shape[-1]), array)
            kernels.contract_partial(array.reshape(1, before, -1, after, shape[-1]), factor, out, workers)
            array = out.reshape(shape[:axis] + shape[axis + 1 :])
    return array
