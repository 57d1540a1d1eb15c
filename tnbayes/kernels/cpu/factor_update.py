"""`tnbayes.kernels.factor_update`, with rows in the lanes.

A block of rows is transposed into scratch space. One copy of the arithmetic then serves a G that all rows share, whose
entries are numbers, and a G for each row, whose entries are vectors.
"""

import math
from typing import Any

import numpy as np

from tnbayes.backend import Array
from tnbayes.backend.threads import Workers
from tnbayes.kernels.cpu.contractions import product
from tnbayes.kernels.cpu.jit import brief_kernel, inner, kernel
from tnbayes.kernels.cpu.shares import SHARE_CYCLES, shares
from tnbayes.kernels.cpu.simd import VECTOR_BYTES, full, lanes_of, load_part, loader, store, store_part, total
from tnbayes.kernels.cpu.wide import by_type
from tnbayes.kernels.factor_update import DEAD, TINY, Update, damping

_REGISTERS = 4  # in a block: independent sums, which hide the latency of a multiply-add
_load = loader(_REGISTERS)


def pair_products(factor: Array, out: Array) -> None:
    _pair_products(factor, out)


def update(state: Update, right: Array, rows: Array | None, workers: Workers) -> None:
    n, size, rank = right.shape
    cycles = n * max(size, 32) * rank * (8 + rank * (0.5 + state.passes / 8 + (0 if rows is None else 1 + rank / 24)))
    if cycles < 2 * SHARE_CYCLES:
        _serial(state, right, rows, 0, n)
    elif n > 1:
        workers.map(lambda fits: _serial(state, right, rows, *fits), shares(n, cycles, workers))
    else:

        def share(bounds: tuple[int, int]) -> Update:
            part = slice(64 * bounds[0], 64 * bounds[1])
            own = state._replace(factor=state.factor[:, part], grams=state.grams.copy(), sums=state.sums.copy())
            _serial(own, right[:, part], None if rows is None else rows[:, part], 0, 1)
            return own

        parts = workers.map(share, shares(-(-size // 64), cycles, workers))
        state.grams[state.mode] = sum(part.grams[state.mode] for part in parts)
        state.sums[0, 0] = sum(part.sums[0, 0] for part in parts)
        _measure(state.grams, state.sums, 0)


def extrapolate(state: Update, kept: Array, momentum: Array) -> None:
    _extrapolate(state.factor, kept, momentum, state.non_negative, state.grams[state.mode])


def _serial(state: Update, right: Array, rows: Array | None, start: int, stop: int) -> None:
    rank, lanes = right.shape[2], _REGISTERS * VECTOR_BYTES // right.itemsize
    shape = (2, rank, rank) if rows is None else (2, rank, rank, lanes)  # G and its Cholesky factor
    scratch = np.empty((3 * rank + 1) * lanes + math.prod(shape), right.dtype)
    _update(*state, right, rows, damping(right.dtype, rank), scratch, shape, start, stop)


@brief_kernel
def _pair_products(factor: Array, out: Array) -> None:
    n, size, rank = factor.shape
    for b in range(n):
        for i in range(size):
            row = out[b, i]
            for r in range(rank):
                for s in range(0, r + 1, lanes_of(out)):  # lanes past r spill into entries that are written next
                    store_part(row, r * (r + 1) // 2 + s, load_part(factor, (b, i, s)) * factor[b, i, r])


@kernel
def _extrapolate(factor: Array, kept: Array, momentum: Array, non_negative: bool, gram: Array) -> None:
    n, size, rank = factor.shape
    for b in range(n):
        new, old = factor[b].reshape(size * rank), kept[b].reshape(size * rank)
        for i in range(0, len(new), lanes_of(new)):
            base = load_part(old if momentum[b] < 0 else new, i)
            moved = base + (base - load_part(old, i)) * momentum[b]
            store_part(old, i, base)
            store_part(new, i, max(moved, 0) if non_negative else moved)
        product(new, rank, factor[b], gram[b], np.intp(0))


@kernel
def _update(
    factor: Array,
    grams: Array,
    sums: Array,
    scale: Array,
    ridge: Array,
    lasso: Array,
    mode: int,
    passes: int,
    non_negative: bool,
    is_last: bool,
    right: Array,
    rows: Array | None,
    damping: float,
    scratch: Array,
    shape: tuple[int, ...],
    start: int,
    stop: int,
) -> None:
    (_, size, rank), lanes = right.shape, _REGISTERS * lanes_of(right)
    scratch = scratch[-np.intp(scratch.ctypes.data) % 64 // scratch.itemsize :][: len(scratch) - lanes]  # aligned
    blocks, matrices = scratch[: 3 * rank * lanes].reshape(3, rank, lanes), scratch[3 * rank * lanes :].reshape(shape)
    f, m, step, matrix, root = blocks[0], blocks[1], blocks[2], matrices[0], matrices[1]
    zero = full(_load(scratch, 0), 0)
    for b in range(start, stop):
        value = 0.0
        for top in range(0, size, lanes):
            count = min(lanes, size - top)
            if rows is not None or top == 0:
                _fill(matrix, grams, mode, rows, b, top, count)
                _factorise(matrix, ridge[b], damping, passes > 0, root)
            for r in range(2 * rank if count < lanes else 0):
                store(scratch, r * lanes, zero)
            for r in range(rank):
                for i in range(count):
                    f[r, i], m[r, i] = factor[b, np.uintp(top + i), r], right[b, np.uintp(top + i), r]
            for r in range(rank):
                store(m, r, _load(m, r) * scale[b])
            if passes == 0:
                _solve(matrix, root, m, ridge[b], step, f)
            for _ in range(passes):
                for r in range(rank):
                    inverse = _get(root, r, r)
                    free = _load(f, r) + (_descent(f, matrix, m, r) - _load(f, r) * ridge[b, r]) * inverse
                    above = max(free - inverse * lasso[b, r], 0)
                    store(f, r, above if non_negative else above - max(zero - free - inverse * lasso[b, r], 0))
            for r in range(rank if is_last else 0):
                value -= total(_load(f, r) * (_load(m, r) + _descent(f, matrix, m, r)))
            for r in range(rank):
                for i in range(count):
                    factor[b, np.uintp(top + i), r] = f[r, i]
        product(factor[b].reshape(size * rank), rank, factor[b], grams[mode, b], np.intp(0))
        if is_last:
            sums[b, 0] = value
            _measure(grams, sums, b)


@brief_kernel
def _measure(grams: Array, sums: Array, b: int) -> None:
    sums[b, 1] = sums[b, 2] = 0
    for r in range(grams.shape[2]):
        square = 1.0
        for mode in range(len(grams)):
            square *= grams[mode, b, r, r]
        sums[b, 1] += square
        sums[b, 2] += square < DEAD


@inner
def _descent(block: Array, matrix: Array, m: Array, r: int) -> Any:
    value = _load(m, r)
    for s in range(len(block)):
        value -= _load(block, s) * _get(matrix, r, s)
    return value


@inner
def _factorise(matrix: Array, ridge: Array, damping: float, diagonal_only: bool, root: Array) -> None:
    """The lower Cholesky factor with its diagonal inverted; or else only the inverse of the diagonal."""
    for s in range(len(matrix)):
        least = _get(matrix, s, s) * damping + TINY
        pivot = _get(matrix, s, s) + least + ridge[s]
        if diagonal_only:
            _put(root, s, s, 1 / pivot)
            continue
        _put(root, s, s, 1 / max(_remainder(root, s, s, _get(matrix, s, s)) + least + ridge[s], least) ** 0.5)
        for r in range(s + 1, len(matrix)):
            _put(root, r, s, _remainder(root, r, s, _get(matrix, r, s)) * _get(root, s, s))


@inner
def _remainder(root: Array, r: int, s: int, value: Any) -> Any:
    for k in range(s):
        value -= _get(root, r, k) * _get(root, s, k)
    return value


@inner
def _solve(matrix: Array, root: Array, m: Array, ridge: Array, step: Array, f: Array) -> None:
    rank = len(f)
    for r in range(rank):
        value = _descent(f, matrix, m, r) - _load(f, r) * ridge[r]
        for s in range(r):
            value -= _load(step, s) * _get(root, r, s)
        store(step, r, value * _get(root, r, r))
    for r in range(rank - 1, -1, -1):
        value = _load(step, r)
        for s in range(rank - 1, r, -1):
            value -= _load(step, s) * _get(root, s, r)
        store(step, r, value * _get(root, r, r))
        store(f, r, _load(f, r) + _load(step, r))


@by_type(lambda matrix, r, s: matrix[r, s], when=lambda matrix, *_: matrix.ndim == 2)
def _get(matrix: Array, r: int, s: int) -> Any:
    return _load(matrix, (r, s))


def _put_number(matrix: Array, r: int, s: int, value: Any) -> None:
    matrix[r, s] = value


@by_type(_put_number, when=lambda matrix, *_: matrix.ndim == 2)
def _put(matrix: Array, r: int, s: int, value: Any) -> None:
    store(matrix, (r, s), value)


def _fill_shared(matrix: Array, grams: Array, mode: int, rows: None, b: int, top: int, count: int) -> None:
    for r in range(len(matrix)):
        for s in range(0, len(matrix), lanes_of(matrix)):
            value = full(matrix, 1)
            for other in range(len(grams)):
                if other != mode:
                    value *= load_part(grams, (other, b, r, s))
            store_part(matrix, (r, s), value)


@by_type(_fill_shared, when=lambda matrix, *_: matrix.ndim == 2)
def _fill(matrix: Array, grams: Array, mode: int, rows: Array, b: int, top: int, count: int) -> None:
    for r in range(len(matrix)):
        for s in range(r + 1):
            _put(matrix, r, s, full(_get(matrix, r, s), 0))
            for i in range(count):
                matrix[r, s, i] = rows[b, np.uintp(top + i), np.uintp(r * (r + 1) // 2 + s)]
    for r in range(len(matrix)):
        for s in range(r):
            _put(matrix, s, r, _get(matrix, r, s))
