"""`tnbayes.kernels.contractions`, with components in the lanes.

BLAS copies both operands of a product into panels. With a thin factor, that copy of the tensor costs more than the
arithmetic, so these kernels read the tensor where it lies.
"""

from functools import partial
from typing import Any

import numpy as np

from tnbayes.backend import Array
from tnbayes.backend.threads import Workers
from tnbayes.kernels.cpu.jit import inner, kernel
from tnbayes.kernels.cpu.shares import SHARE_CYCLES, shares
from tnbayes.kernels.cpu.simd import VECTOR_BYTES, aligned_empty, full, lanes_of, load_part, prefetch, store_part, total
from tnbayes.kernels.cpu.wide import local_integers, partial_access

_ROWS = 2048  # in a block, at most
_AHEAD = 48  # rows by which prefetching leads, at most


def empty(shape: tuple[int, ...], like: Array) -> Array:
    return aligned_empty(shape, like.dtype)


def contract_tensor(tensors: Array, factor: Array, out: Array, workers: Workers) -> None:
    cycles = tensors.size * (0.5 + factor.shape[2] * factor.itemsize / 128)
    _run(_contract_tensor, (tensors, factor, out), out.size // out.shape[3], cycles, workers)


def contract_partial(partials: Array, factor: Array, out: Array, workers: Workers) -> None:
    _run(_contract_partial, (partials, factor, out), out.size // out.shape[3], partials.nbytes / 16, workers)


def sum_of_squares(values: Array, workers: Workers) -> Array:
    return _add_up(partial(_sum_of_squares, values), len(values), values.size, values.size / 2, workers)


def squared_residual(
    values: Array, weights: Array | None, scale: Array, left: Array, right: Array, workers: Workers
) -> Array:
    n_rows, (rank, length) = len(left) * left.shape[1], right.shape[1:]
    weights, right = np.empty((0, 0, 0), values.dtype) if weights is None else weights, np.ascontiguousarray(right)

    def function(out: Array, start: int, stop: int) -> None:
        model = np.empty((min(max(8, 4096 // length // 8 * 8), left.shape[1]), length), values.dtype)
        _squared_residual(values, weights, scale, left, right, model, out, start, stop)

    return _add_up(function, len(left), n_rows, n_rows * length * (1 + rank / 16), workers)


def _run(function: Any, arguments: tuple[Array, ...], n_rows: int, cycles: float, workers: Workers) -> None:
    if cycles < 2 * SHARE_CYCLES:
        function(*arguments, 0, n_rows)
    else:
        ranges = shares(-(-n_rows // 8), cycles, workers)
        workers.map(lambda tiles: function(*arguments, 8 * tiles[0], min(8 * tiles[1], n_rows)), ranges)


def _add_up(function: Any, n: int, n_rows: int, cycles: float, workers: Workers) -> Array:
    def share(rows: tuple[int, int]) -> Array:
        out = np.zeros(n)
        function(out, *rows)
        return out

    return sum(workers.map(share, shares(n_rows, cycles, workers)))


def _tile(registers: int) -> Any:
    """Eight rows of a product, whose sums stay in registers. Rows past the last repeat it."""
    load, store = partial_access(registers)

    def tile(
        x: Array, offsets: Any, row: int, ahead: int, step: int, right: Array, out: Array, r: int, add: bool
    ) -> None:
        o0, o1, o2, o3 = offsets[row], offsets[row + 1], offsets[row + 2], offsets[row + 3]
        o4, o5, o6, o7 = offsets[row + 4], offsets[row + 5], offsets[row + 6], offsets[row + 7]
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = full(load(right, (0, r)), 0)
        for j in range(len(right)):
            f, k = load(right, (j, r)), j * step
            prefetch(x, offsets[row + ahead + (j & 7)] + k)
            s0, s1 = s0 + f * x[np.uintp(o0 + k)], s1 + f * x[np.uintp(o1 + k)]
            s2, s3 = s2 + f * x[np.uintp(o2 + k)], s3 + f * x[np.uintp(o3 + k)]
            s4, s5 = s4 + f * x[np.uintp(o4 + k)], s5 + f * x[np.uintp(o5 + k)]
            s6, s7 = s6 + f * x[np.uintp(o6 + k)], s7 + f * x[np.uintp(o7 + k)]
        last = len(out) - 1
        i0, i1, i2, i3 = (row, r), (min(row + 1, last), r), (min(row + 2, last), r), (min(row + 3, last), r)
        i4, i5 = (min(row + 4, last), r), (min(row + 5, last), r)
        i6, i7 = (min(row + 6, last), r), (min(row + 7, last), r)
        if add:
            s0, s1, s2, s3 = s0 + load(out, i0), s1 + load(out, i1), s2 + load(out, i2), s3 + load(out, i3)
            s4, s5, s6, s7 = s4 + load(out, i4), s5 + load(out, i5), s6 + load(out, i6), s7 + load(out, i7)
        store(out, i0, s0), store(out, i1, s1), store(out, i2, s2), store(out, i3, s3)
        store(out, i4, s4), store(out, i5, s5), store(out, i6, s6), store(out, i7, s7)

    return inner(tile, registers)


_narrow_tile, _wide_tile = _tile(1), _tile(2)


@inner
def product(x: Array, after: int, right: Array, out: Array, first: int) -> None:
    """Rows `first:` of `sum_j x[a, j, c] right[j]` into `out`, where x is flat, and row `a * after + c` is (a, c)."""
    (depth, width), lanes, offsets = right.shape, lanes_of(out), local_integers(2104)
    # If a step in j leaves the cache line, each j is a stream from memory, and only so many can be followed at once.
    strided = after * x.itemsize > 256
    panel, ahead = (32, _AHEAD) if strided else (256, 16)
    panel = depth if len(x) * x.itemsize < 2**19 and depth <= 256 else -(-depth // -(-depth // panel))
    height = min(_ROWS, max(128, 2**18 // (width * x.itemsize) // 8 * 8))
    paired = (width + lanes - 1) // (2 * lanes) * 2 * lanes if VECTOR_BYTES == 64 else 0  # wide tiles need 32 registers
    for top in range(0, len(out), height):
        block = out[top : top + height]
        a, c = divmod(first + top, after)
        for row in range(len(block) + ahead + 8):
            offsets[row] = a * depth * after + c
            if row + 1 < len(block):
                a, c = (a, c + 1) if c + 1 < after else (a + 1, 0)
        for j in range(0, depth, panel):
            left, part = x[j * after :], right[j : j + panel]
            for row in range(0, len(block), 8):
                for r in range(0, paired, 2 * lanes):
                    _wide_tile(left, offsets, row, ahead, after, part, block, r, j > 0)
                for r in range(paired, width, lanes):
                    _narrow_tile(left, offsets, row, ahead, after, part, block, r, j > 0)


@kernel
def _contract_tensor(tensors: Array, factor: Array, out: Array, start: int, stop: int) -> None:
    n, before, size, after = tensors.shape
    n_rows = before * after
    flat, rows = tensors.reshape(n, n_rows * size), out.reshape(n, n_rows, out.shape[3])
    for b in range(start // n_rows, -(-stop // n_rows)):
        first = max(start - b * n_rows, 0)
        product(flat[b], after, factor[b], rows[b, first : stop - b * n_rows], first)


@kernel
def _contract_partial(partials: Array, factor: Array, out: Array, start: int, stop: int) -> None:
    n, before, size, after, width = partials.shape
    n_rows, panel = before * after, 16 if after * width > 256 else 256
    all_x, all_sums = partials.reshape(n, n_rows * size, width), out.reshape(n, n_rows, width)
    for b in range(start // n_rows, -(-stop // n_rows)):
        x, f, sums, last = all_x[b], factor[b], all_sums[b], min(stop - b * n_rows, n_rows) - 1
        for top in range(0, size, panel):
            for i0 in range(max(start - b * n_rows, 0), last + 1, 4):  # rows past the last repeat it
                i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
                o0, o1, o2, o3 = (
                    _offset(i0, size, after),
                    _offset(i1, size, after),
                    _offset(i2, size, after),
                    _offset(i3, size, after),
                )
                for r in range(0, width, lanes_of(out)):
                    s0 = s1 = s2 = s3 = full(out, 0)
                    for j in range(top, min(top + panel, size)):
                        g, k = load_part(f, (j, r)), j * after
                        s0, s1 = s0 + g * load_part(x, (o0 + k, r)), s1 + g * load_part(x, (o1 + k, r))
                        s2, s3 = s2 + g * load_part(x, (o2 + k, r)), s3 + g * load_part(x, (o3 + k, r))
                    if top:
                        s0, s1 = s0 + load_part(sums, (i0, r)), s1 + load_part(sums, (i1, r))
                        s2, s3 = s2 + load_part(sums, (i2, r)), s3 + load_part(sums, (i3, r))
                    store_part(sums, (i0, r), s0), store_part(sums, (i1, r), s1)
                    store_part(sums, (i2, r), s2), store_part(sums, (i3, r), s3)


@inner
def _offset(row: int, size: int, after: int) -> Any:
    return row + np.intp(np.uintp(row) // np.uintp(after)) * (size - 1) * after


@kernel
def _sum_of_squares(values: Array, out: Array, start: int, stop: int) -> None:
    length = values.shape[1]
    for b in range(start // length, -(-stop // length)):
        part, squares = values[b, max(start - b * length, 0) : stop - b * length], 0.0
        for i in range(len(part)):
            squares += np.float64(part[i]) ** 2
        out[b] = squares


@kernel
def _squared_residual(
    values: Array,
    weights: Array,
    scale: Array,
    left: Array,
    right: Array,
    model: Array,
    out: Array,
    start: int,
    stop: int,
) -> None:
    (_, n_rows, rank), length, run = left.shape, model.shape[1], 32 * lanes_of(model)
    all_x, all_w = values.reshape(len(values), n_rows * length), weights.reshape(len(weights), n_rows * length)
    m = model.reshape(model.size)
    for b in range(start // n_rows, -(-stop // n_rows)):
        t, end = min(b, len(values) - 1), min(stop - b * n_rows, n_rows)
        for top in range(max(start - b * n_rows, 0), end, len(model)):
            height = min(len(model), end - top)
            product(left[b].reshape(n_rows * rank), np.intp(1), right[b], model[:height], top)
            for first in range(0, height * length, run):  # short sums, so that float32 loses little
                squares, part = full(m, 0), m[first : min(first + run, height * length)]
                x = all_x[t, top * length + first :][: len(part)]
                for i in range(0, len(part), lanes_of(m)):
                    if len(weights):
                        w = load_part(all_w[t, top * length + first :][: len(part)], i)
                        residual = load_part(part, i) - load_part(x, i) * scale[t] / max(w, 1e-36)
                        squares += w * residual * residual
                    else:
                        residual = load_part(part, i) - load_part(x, i) * scale[t]
                        squares += residual * residual
                out[b] += total(squares)
