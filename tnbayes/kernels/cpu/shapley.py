"""`tnbayes.kernels.shapley`, with draws in the lanes. Four nodes go at once, to hide a multiplication's latency."""

import numpy as np

from tnbayes.backend import Array
from tnbayes.kernels.cpu.jit import kernel
from tnbayes.kernels.cpu.simd import aligned_empty, full, lane_count, lanes_of, load, load_part, store, store_part
from tnbayes.kernels.draws import Windows
from tnbayes.kernels.shapley import NODES_AT_ONCE, quadrature


def shapley_draws(windows: Windows, known: Array, factors: Array, means: Array, weights: Array) -> Array:
    is_single = weights.shape[1] == 1
    if is_single:  # the components take the lanes
        factors, means, weights = (part.swapaxes(-1, -2) for part in (factors, means, weights))
    out = np.zeros((*known.shape, weights.shape[1]))
    work = aligned_empty((len(means), 3 + NODES_AT_ONCE, lane_count(np.float64)), np.float64)
    arrays = windows.first, windows.values, np.array(windows.widths), 1.0 * known, factors, means, weights
    _shapley(*map(np.ascontiguousarray, arrays), *quadrature(len(means)), work, out)
    return out.sum(axis=2, keepdims=True) if is_single else out


@kernel
def _shapley(
    first: Array,
    values: Array,
    widths: Array,
    known: Array,
    factors: Array,
    means: Array,
    weights: Array,
    nodes: Array,
    node_weights: Array,
    work: Array,
    out: Array,
) -> None:
    """For each column, `work` holds four prefixes, the mean, the deviation from it, and the integral."""
    zero, one = full(out, 0), full(out, 1)
    for s in range(0, out.shape[2], lanes_of(out)):
        for r in range(len(weights)):
            weight = load_part(weights, (r, s))
            if not weights[r, s : s + lanes_of(out)].any():  # a component that this chain lacks
                continue
            for p in range(len(widths)):
                store(work, (p, 4), load_part(means, (p, r, s)))
            for n in range(len(out)):
                for p in range(len(widths)):
                    g = zero - load(work, (p, 4))
                    for b in range(widths[p]):
                        g += values[n, p, b] * load_part(factors, (p, first[n, p] + b, r, s))
                    store(work, (p, 5), g * known[n, p])
                    store(work, (p, 6), zero)
                for j in range(0, len(nodes), 4):
                    t0, t1, t2, t3 = nodes[j], nodes[j + 1], nodes[j + 2], nodes[j + 3]
                    z0, z1 = weight * node_weights[j], weight * node_weights[j + 1]
                    z2, z3 = weight * node_weights[j + 2], weight * node_weights[j + 3]
                    for p in range(len(widths)):
                        store(work, (p, 0), z0)
                        store(work, (p, 1), z1)
                        store(work, (p, 2), z2)
                        store(work, (p, 3), z3)
                        m, d = load(work, (p, 4)), load(work, (p, 5))
                        z0, z1, z2, z3 = z0 * (m + t0 * d), z1 * (m + t1 * d), z2 * (m + t2 * d), z3 * (m + t3 * d)
                    z0 = z1 = z2 = z3 = one
                    for p in range(len(widths) - 1, -1, -1):
                        integral = load(work, (p, 6)) + z0 * load(work, (p, 0)) + z1 * load(work, (p, 1))
                        store(work, (p, 6), integral + z2 * load(work, (p, 2)) + z3 * load(work, (p, 3)))
                        m, d = load(work, (p, 4)), load(work, (p, 5))
                        z0, z1, z2, z3 = z0 * (m + t0 * d), z1 * (m + t1 * d), z2 * (m + t2 * d), z3 * (m + t3 * d)
                for p in range(len(widths)):
                    store_part(out, (n, p, s), load_part(out, (n, p, s)) + load(work, (p, 5)) * load(work, (p, 6)))
