"""`tnbayes.kernels.holes`, in one loop without branches."""

from tnbayes.backend import Array
from tnbayes.kernels.cpu.jit import kernel


@kernel
def weigh(x: Array, w: Array, out: Array) -> None:
    for i in range(len(x)):
        cell, weight = x[i], w[i]
        is_seen = (cell == cell) & (weight != 0)
        w[i], out[i] = weight if is_seen else 0, cell * weight if is_seen else 0
