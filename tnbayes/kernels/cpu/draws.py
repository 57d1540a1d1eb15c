"""`tnbayes.kernels.draws`, with draws in the lanes."""

import numpy as np

from tnbayes.backend import Array
from tnbayes.kernels.cpu.jit import kernel
from tnbayes.kernels.cpu.simd import full, lanes_of, load_part, store_part
from tnbayes.kernels.draws import Windows


def evaluate_draws(windows: Windows, factors: Array, weights: Array) -> Array:
    out = np.zeros((len(windows.first), weights.shape[1]), factors.dtype)
    _evaluate(
        windows.first, windows.values.astype(factors.dtype, copy=False), np.array(windows.widths), factors, weights, out
    )
    return out.astype(np.float64, copy=False)


@kernel
def _evaluate(first: Array, values: Array, widths: Array, factors: Array, weights: Array, out: Array) -> None:
    lanes, zero = lanes_of(out), full(out, 0)
    for r in range(len(weights)):
        for s in range(0, out.shape[1], 3 * lanes):  # this slice of the factors stays in the cache for all rows
            for n in range(len(out)):
                z0 = load_part(weights, (r, s))
                z1, z2 = load_part(weights, (r, s + lanes)), load_part(weights, (r, s + 2 * lanes))
                for p in range(len(widths)):
                    g0 = g1 = g2 = zero
                    for b in range(widths[p]):
                        k, phi = first[n, p] + b, values[n, p, b]
                        g0 += phi * load_part(factors, (p, k, r, s))
                        g1 += phi * load_part(factors, (p, k, r, s + lanes))
                        g2 += phi * load_part(factors, (p, k, r, s + 2 * lanes))
                    z0, z1, z2 = z0 * g0, z1 * g1, z2 * g2
                store_part(out, (n, s), load_part(out, (n, s)) + z0)
                store_part(out, (n, s + lanes), load_part(out, (n, s + lanes)) + z1)
                store_part(out, (n, s + 2 * lanes), load_part(out, (n, s + 2 * lanes)) + z2)
