"""`tnbayes.kernels.draws` in one launch."""

from tnbayes.backend import Array, namespace
from tnbayes.backend.cuda import blocks, program
from tnbayes.kernels.draws import Windows


def evaluate_draws(windows: Windows, factors: Array, weights: Array) -> Array:
    xp, dtype = namespace(factors), factors.dtype
    values, factors, weights = (xp.ascontiguousarray(a, dtype=dtype) for a in (windows.values, factors, weights))
    out, launch = xp.empty((len(values), weights.shape[1])), program(xp, __file__, T=dtype)
    table = xp.ascontiguousarray(windows.first), values, *values.shape
    launch("evaluate_draws", blocks(out.size, 128), 128, *table, factors, weights, *factors.shape[1:], out)
    return out
