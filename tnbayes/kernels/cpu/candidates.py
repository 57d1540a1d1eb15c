"""`tnbayes.kernels.candidates`, with components in the lanes. The loops see complex arrays as real ones."""

import math
from typing import Any

import numpy as np

from tnbayes.backend import Array
from tnbayes.kernels.cpu.jit import inner, kernel
from tnbayes.kernels.cpu.pairs import times, times_i
from tnbayes.kernels.cpu.products import panel_product
from tnbayes.kernels.cpu.simd import aligned_zeros, full, lane_count, lanes_of, padded, prefetch, store
from tnbayes.kernels.cpu.wide import partial_access
from tnbayes.kernels.normal_equations import Rows

_REGISTERS = 2  # in a vector
_BLOCK = 64  # rows of the design at a time
_SLICE = 16  # vectors of the factors, which stay in the cache for all rows

_load, _store = partial_access(_REGISTERS)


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
    real, lanes, (slots, dim, n_candidates) = y.dtype, lane_count(y.dtype), features.shape
    own, features, others = own.view(real), features.view(real).reshape(slots, -1), others.view(real)
    size = dim * own.shape[2]
    length = padded(size + 1, real)
    vectors = max(length // lanes, features.shape[1] // lanes + _REGISTERS) | 1  # rows 2^k apart would evict each other
    space = aligned_zeros((_BLOCK + length + 1 + n_candidates, vectors * lanes), real)
    block, sums, rest = space[:_BLOCK], space[_BLOCK : _BLOCK + length], space[_BLOCK + length :]
    _gram(*rows, own, features, others, y, weights, rest, block, block[:, :size].reshape(_BLOCK, dim, -1), sums)
    return sums[: size + 1, : size + 1].astype(np.float64)


@kernel
def _mode_products(features: Array, factors: Array, skip: int, is_complex: bool, out: Array) -> None:
    (n_modes, dim, width), step, zero = factors.shape, _REGISTERS * lanes_of(out), full(_load(factors, (0, 0, 0)), 0)
    for start in range(0, width, _SLICE * step):
        for n in range(len(out)):
            for r in range(start, min(start + _SLICE * step, width), step):
                product = zero
                for q in range(n_modes):
                    if q == skip:
                        continue
                    value = turned = zero
                    for j in range(dim):
                        value += features[n, q, j << is_complex] * _load(factors, (q, j, r))
                        if is_complex:
                            turned += features[n, q, 2 * j + 1] * _load(factors, (q, j, r))
                    value += times_i(turned)
                    product = value if q == (skip == 0) else times(value, product, is_complex)
                _store(out, (n, r), product)


@inner
def _horner(table: Array, first: Any, order: int, t: float, rest: Any) -> Any:
    """A vector of the polynomials whose constant terms are at `table[first][rest]`."""
    order -= 1
    value = _load(table, (first + order, *rest))
    while order:
        order -= 1
        value = value * t + _load(table, (first + order, *rest))
    return value


@kernel
def _column_products(
    slot: Array, t: Array, order: Array, tables: Array, skip: int, is_complex: bool, out: Array
) -> None:
    step, first = _REGISTERS * lanes_of(out), np.intp(skip == 0)
    for n in range(len(out)):
        for r in range(0, out.shape[1], 2 * step):
            left = _horner(tables, slot[n, first], order[first], t[n, first], (r,))
            right = _horner(tables, slot[n, first], order[first], t[n, first], (r + step,))
            for p in range(first + 1, len(order)):
                if p != skip:
                    left = times(_horner(tables, slot[n, p], order[p], t[n, p], (r,)), left, is_complex)
                    right = times(_horner(tables, slot[n, p], order[p], t[n, p], (r + step,)), right, is_complex)
            _store(out, (n, r), left)
            _store(out, (n, r + step), right)


@inner
def _design_row(first: Any, order: int, t: float, own: Array, phi: Array, others: Array, z: Array, out: Array) -> None:
    """Two functions at a time. z keeps each candidate's components for the later pairs."""
    (dim, width), zero = out.shape, full(_load(z, (0, 0)), 0)
    depth = len(phi) // dim
    is_complex = depth > len(z)
    for r in range(0, width, _REGISTERS * lanes_of(out)):
        for j in range(0, dim, 2):
            following = min(j + 1, dim - 1)
            a, b = phi[j * depth :], phi[following * depth :]
            upper = lower = upper_turned = lower_turned = zero
            for k in range(len(z)):
                if j:
                    value = _load(z, (k, 0))
                else:
                    value = times(_horner(own, first, order, t, (k, r)), _load(others, (k, r)), is_complex)
                    store(z, (k, 0), value)
                if is_complex:
                    upper, lower = upper + a[2 * k] * value, lower + b[2 * k] * value
                    upper_turned += a[2 * k + 1] * value
                    lower_turned += b[2 * k + 1] * value
                else:
                    upper, lower = upper + a[k] * value, lower + b[k] * value
            _store(out, (j, r), upper + times_i(upper_turned))
            _store(out, (following, r), lower + times_i(lower_turned))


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
            first, later, root = slot[n, 0], min(n + 2, len(y) - 1), math.sqrt(weights[n])
            for i in range(0, others[0].size, 64 // others.itemsize):  # they are not read in order
                prefetch(others, (later, 0, i))
                prefetch(own, (slot[later, 0], 0, i))
            for i in range(0, len(phi), _REGISTERS * lanes):
                store(phi, i, root * _horner(features, first, order[0], t[n, 0], (i,)))
            _design_row(first, order[0], t[n, 0], own, phi, others[n], z, design[n - start])
            block[n - start, size] = root * y[n]
        for r in range(0, len(sums), lanes):  # the upper triangle only
            panel_product(block[:count, r : r + lanes].T, block[:, r:], sums[r:, r : len(sums)], True)
    for r in range(len(sums)):
        for s in range(r):
            sums[r, s] = sums[s, r]
