"""`tnbayes.kernels.candidates`, with components in the lanes. The loops see complex arrays as real ones."""

from typing import Any

import numpy as np

from tnbayes.backend import Array
from tnbayes.kernels.cpu.jit import inner, kernel
from tnbayes.kernels.cpu.pairs import times, times_i
from tnbayes.kernels.cpu.simd import aligned_empty, full, lanes_of, load, load_part, padded, store, store_part
from tnbayes.kernels.normal_equations import Rows


def mode_products(features: Array, factors: Array, skip: int = -1) -> Array:
    out = np.empty((len(features), factors.shape[2]), factors.dtype)
    _mode_products(_real(features), _real(factors), skip, out.dtype.kind == "c", _real(out))
    return out


def column_products(rows: Rows, tables: Array, skip: int, shard: slice, out: Array) -> None:
    slot, t = rows.slot[shard], rows.t[shard]
    _column_products(slot, t, rows.order, _flat(tables), skip, out.dtype.kind == "c", _flat(out[shard]))


def design(rows: Rows, own: Array, features: Array, others: Array, scale: Array) -> Array:
    (_, dim, depth), width, dtype = _real(features).shape, _real(own).shape[2], scale.dtype
    out = np.empty((len(scale), dim, own.shape[2]), own.dtype)
    space = np.empty(padded(dim * depth, dtype), dtype), aligned_empty((depth, padded(width, dtype)), dtype)
    _design(*rows, _real(own), _flat(features), _real(others), scale, *space, _real(out))
    return out


def _real(array: Array) -> Array:
    return array.view(array.real.dtype)


def _flat(array: Array) -> Array:
    return _real(array).reshape(len(array), -1)


@kernel
def _mode_products(features: Array, factors: Array, skip: int, is_complex: bool, out: Array) -> None:
    (n_modes, dim, width), lanes = factors.shape, lanes_of(out)
    if n_modes == 1 and skip == 0:
        for n in range(len(out)):
            for r in range(width):
                out[n, r] = not (is_complex and r % 2)
    for start in range(0, width, 16 * lanes):  # this slice of the factors stays in the cache for all rows
        for n in range(len(out)):
            is_first = True
            for q in range(n_modes):
                if q == skip:
                    continue
                for r in range(start, min(start + 16 * lanes, width), lanes):
                    value = turned = full(out, 0)
                    for j in range(dim):
                        weights = load_part(factors, (q, j, r))
                        value += features[n, q, j << is_complex] * weights
                        if is_complex:
                            turned += features[n, q, 2 * j + 1] * weights
                    value += times_i(turned)
                    store_part(out, (n, r), value if is_first else times(load_part(out, (n, r)), value, is_complex))
                is_first = False


@inner
def _horner(table: Array, first: int, order: int, t: float, rest: Any) -> Any:
    """A vector of the polynomials whose constant terms are at `table[first][rest]`."""
    value = load_part(table, (first + order - 1, *rest))
    for a in range(first + order - 2, first - 1, -1):
        value = value * t + load_part(table, (a, *rest))
    return value


@kernel
def _column_products(
    slot: Array, t: Array, order: Array, tables: Array, skip: int, is_complex: bool, out: Array
) -> None:
    for n in range(len(out)):
        is_first = True
        for p in range(len(order)):
            if p == skip:
                continue
            first, own_order, own_t = np.intp(slot[n, p]), order[p], t[n, p]
            for r in range(0, out.shape[1], lanes_of(out)):
                value = _horner(tables, first, own_order, own_t, (r,))
                store_part(out, (n, r), value if is_first else times(load_part(out, (n, r)), value, is_complex))
            is_first = False


@kernel
def _design(
    slot: Array,
    t: Array,
    order: Array,
    own: Array,
    features: Array,
    others: Array,
    scale: Array,
    phi: Array,
    z: Array,
    out: Array,
) -> None:
    """A row is the real product of phi, (d, depth), and z, (depth, width). A complex candidate takes two of depth."""
    (_, dim, width), depth, lanes, own_order = out.shape, len(z), lanes_of(out), order[0]
    is_complex = depth > own.shape[1]
    for n in range(len(out)):
        first, own_t = np.intp(slot[n, 0]), t[n, 0]
        for i in range(0, len(phi), lanes):
            store(phi, i, scale[n] * _horner(features, first, own_order, own_t, (i,)))
        for k in range(own.shape[1]):
            for r in range(0, width, lanes):
                value = times(_horner(own, first, own_order, own_t, (k, r)), load_part(others, (n, k, r)), is_complex)
                store(z, (k << is_complex, r), value)
                if is_complex:
                    store(z, (2 * k + 1, r), times_i(value))
        for j in range(0, dim, 2):
            following = min(j + 1, dim - 1)
            for r in range(0, width, lanes):
                upper = lower = full(out, 0)
                for k in range(depth):
                    upper += phi[np.uintp(j * depth + k)] * load(z, (k, r))
                    lower += phi[np.uintp(following * depth + k)] * load(z, (k, r))
                store_part(out, (n, j, r), upper)
                store_part(out, (n, following, r), lower)
