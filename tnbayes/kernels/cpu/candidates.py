"""`tnbayes.kernels.candidates`, with components in the lanes. The loops see complex arrays as real ones."""

import math
from typing import Any

import numpy as np

from tnbayes.backend import Array
from tnbayes.kernels.cpu.jit import inner, kernel
from tnbayes.kernels.cpu.pairs import times, times_i
from tnbayes.kernels.cpu.products import panel_product
from tnbayes.kernels.cpu.simd import (
    aligned_zeros,
    full,
    lane_count,
    lanes_of,
    load_part,
    loader,
    padded,
    prefetch,
    store,
    store_part,
)
from tnbayes.kernels.normal_equations import Rows

_REGISTERS = 2
_BLOCK = 64  # rows of the design at a time
_CACHED = 2**16  # values: smaller tables need no prefetching
_SLICE = 16  # vectors of the factors, which stay in the cache for all rows


def mode_products(features: Array, factors: Array, skip: int = -1) -> Array:
    if len(factors) == 1 and skip == 0:
        return np.ones((len(features), factors.shape[2]), factors.dtype)
    out = np.empty((len(features), factors.shape[2]), factors.dtype)
    _mode_products(features.view(np.float64), factors.view(np.float64), skip, out.itemsize > 8, out.view(np.float64))
    return out


def column_products(rows: Rows, tables: Array, skip: int, shard: slice, out: Array) -> None:
    tables, flat = (array.view(rows.t.dtype).reshape(len(array), -1) for array in (tables, out[shard]))
    _column_products(rows.slot[shard], rows.t[shard], rows.order, tables, skip, out.dtype.kind == "c", flat)


def gram(rows: Rows, own: Array, features: Array, others: Array, y: Array, weights: Array) -> Array:
    real, lanes, (slots, dim, _) = y.dtype, lane_count(y.dtype), features.shape
    own, features, others = own.view(real), features.view(real).reshape(slots, -1), others.view(real)
    size = dim * (width := own.shape[2])
    length = padded(size + 1, real)
    stride = (length // lanes | 1) * lanes  # rows a power of two apart would evict each other
    space = aligned_zeros(
        (_BLOCK + length + len(own[0]) + 1, max(stride, features.shape[1] + _REGISTERS * lanes)), real
    )
    block, sums, rest = space[:_BLOCK], space[_BLOCK : _BLOCK + length], space[_BLOCK + length :]
    design = block[:, :size].reshape(_BLOCK, dim, width)
    _gram(*rows, own, features, others, y, weights, rest, block, design, sums)
    return sums[: size + 1, : size + 1].astype(np.float64)


def _loops(load: Any, store: Any, registers: int) -> tuple[Any, ...]:
    """The loops, for one size of vector. The last vector of a row overlaps the one before, so nothing is padded.

    Masked loads would need one form only, but they take twice as long when they miss the cache.
    """

    def horner(table: Array, first: Any, order: int, t: float, rest: Any) -> Any:
        """A vector of the polynomials whose constant terms are at `table[first][rest]`."""
        order -= 1
        value = load(table, (first + order, *rest))
        while order:
            order -= 1
            value = value * t + load(table, (first + order, *rest))
        return value

    def modes(features: Array, factors: Array, skip: int, is_complex: bool, out: Array) -> None:
        (n_modes, dim, width), step = factors.shape, registers * lanes_of(out)
        zero, first = full(load(factors, 0), 0), skip == 0
        for start in range(0, width, _SLICE * step):
            for n in range(len(out)):
                for r in range(start, min(start + _SLICE * step, width), step):
                    r, product = max(0, min(r, width - step)), zero
                    for q in range(n_modes):
                        if q == skip:
                            continue
                        value = turned = zero
                        for j in range(dim):
                            value += features[n, q, j << is_complex] * load(factors, (q, j, r))
                            if is_complex:
                                turned += features[n, q, 2 * j + 1] * load(factors, (q, j, r))
                        value += times_i(turned)
                        product = value if q == first else times(value, product, is_complex)
                    store(out, (n, r), product)

    def columns(slot: Array, t: Array, order: Array, tables: Array, skip: int, is_complex: bool, out: Array) -> None:
        width, step, first = out.shape[1], registers * lanes_of(out), np.intp(skip == 0)
        for n in range(len(out)):
            later = min(n + 1, len(out) - 1)
            for r in range(0, width, 2 * step):
                r, s = max(0, min(r, width - step)), max(0, min(r + step, width - step))
                left = horner(tables, np.intp(slot[n, first]), order[first], t[n, first], (r,))
                right = horner(tables, np.intp(slot[n, first]), order[first], t[n, first], (s,))
                for p in range(first + 1, len(order)):
                    if p != skip:
                        if tables.size > _CACHED:
                            for i in range(2 * registers):
                                prefetch(tables, (slot[later, p], r + i * lanes_of(out)))
                        left = times(horner(tables, np.intp(slot[n, p]), order[p], t[n, p], (r,)), left, is_complex)
                        right = times(horner(tables, np.intp(slot[n, p]), order[p], t[n, p], (s,)), right, is_complex)
                store(out, (n, r), left)
                store(out, (n, s), right)

    def design_row(
        first: int, later: int, order: int, t: float, own: Array, phi: Array, others: Array, z: Array, out: Array
    ) -> None:
        """Two functions at a time. z keeps each candidate's components for the later pairs.

        Meanwhile the row after next, whose slot is `later`, is fetched. In one burst, that would stall the CPU.
        """
        (dim, width), step, zero = out.shape, registers * lanes_of(out), full(load(out, 0), 0)
        depth = len(phi) // dim
        is_complex = depth > len(z)
        for r in range(0, width, step):
            r = max(0, min(r, width - step))
            for j in range(0, dim, 2):
                following = min(j + 1, dim - 1)
                a, b = phi[j * depth :], phi[following * depth :]
                upper = lower = upper_turned = lower_turned = zero
                for k in range(len(z)):
                    if j:
                        value = load(z, (k, 0))
                    else:
                        value = times(horner(own, first, order, t, (k, r)), load(others, (k, r)), is_complex)
                        store(z, (k, 0), value)
                        for i in range(registers):
                            prefetch(own, (later, k, r + i * lanes_of(out)))
                            prefetch(others, (2 * len(z) + k, r + i * lanes_of(out)))
                    if is_complex:
                        upper, lower = upper + a[2 * k] * value, lower + b[2 * k] * value
                        upper_turned += a[2 * k + 1] * value
                        lower_turned += b[2 * k + 1] * value
                    else:
                        upper, lower = upper + a[k] * value, lower + b[k] * value
                store(out, (j, r), upper + times_i(upper_turned))
                store(out, (following, r), lower + times_i(lower_turned))

    return tuple(inner(function, registers) for function in (horner, modes, columns, design_row))


_, _wide_modes, _wide_columns, _wide_design = _loops(loader(_REGISTERS), store, _REGISTERS)
_horner, _narrow_modes, _narrow_columns, _narrow_design = _loops(load_part, store_part, 1)


@inner
def _is_wide(out: Array) -> bool:
    return out.shape[-1] >= _REGISTERS * lanes_of(out)


@kernel
def _mode_products(features: Array, factors: Array, skip: int, is_complex: bool, out: Array) -> None:
    if _is_wide(out):
        _wide_modes(features, factors, skip, is_complex, out)
    else:
        _narrow_modes(features, factors, skip, is_complex, out)


@kernel
def _column_products(
    slot: Array, t: Array, order: Array, tables: Array, skip: int, is_complex: bool, out: Array
) -> None:
    if _is_wide(out):
        _wide_columns(slot, t, order, tables, skip, is_complex, out)
    else:
        _narrow_columns(slot, t, order, tables, skip, is_complex, out)


@kernel
def _gram(
    slot: Array,
    t: Array,
    order: Array,
    own: Array,
    features: Array,
    others: Array,
    y: Array,
    weights: Array,
    rest: Array,
    block: Array,
    design: Array,
    sums: Array,
) -> None:
    """`design` is a view of `block`, whose rows are those of [A y]. `rest` has room for one row's features and z."""
    phi, z, size, lanes = rest[0][: features.shape[1]], rest[1:], design[0].size, lanes_of(block)
    for start in range(0, len(y), len(block)):
        count = min(len(block), len(y) - start)
        for n in range(start, start + count):
            first, root = np.intp(slot[n, 0]), math.sqrt(weights[n])
            later = np.intp(slot[min(n + 2, len(y) - 1), 0])
            for i in range(0, len(phi), lanes):
                store(phi, i, root * _horner(features, first, order[0], t[n, 0], (i,)))
            if _is_wide(design):
                _wide_design(first, later, order[0], t[n, 0], own, phi, others[n], z, design[n - start])
            else:
                _narrow_design(first, later, order[0], t[n, 0], own, phi, others[n], z, design[n - start])
            block[n - start, size] = root * y[n]
        for r in range(0, len(sums), lanes):  # the upper triangle only
            panel_product(block[:count, r : r + lanes].T, block[:, r:], sums[r:, r : len(sums)], True)
    for r in range(len(sums)):
        for s in range(r):
            sums[r, s] = sums[s, r]
