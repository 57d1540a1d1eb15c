"""Weighing the cells of a dense tensor that may have holes."""

from tnbayes.backend import Array, namespace


def weigh(x: Array, w: Array, out: Array) -> None:
    """Set w to 0 where x is NaN, and `out` to `w x`, which is 0 wherever w is. All are flat."""
    xp = namespace(x)
    w[...] = xp.where(xp.isnan(x), 0, w)
    out[...] = xp.where(w != 0, x, 0) * w
