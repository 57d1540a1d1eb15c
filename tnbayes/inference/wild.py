"""Telling wild targets, which are errors, from extreme ones, which are signal."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import bdtrc

from tnbayes.backend import Array, move, namespace, to_numpy

_LARGEST_SHARE = 0.12
_SIGNIFICANCE = 1e-3
_FAR = 30


class Target(NamedTuple):
    """What the varying noise needs to know of a standardised target."""

    centre: float = 0.0
    scale: float = 1.0
    resolution: float = np.inf  # of its values, in units of `scale`
    can_be_wild: bool = False

    @classmethod
    def of(cls, y: np.ndarray) -> Self:
        """Robust units, unless half of the targets are one value: the others could then not be told from errors."""
        low, median, high = np.quantile(y, [0.1, 0.5, 0.9], method="nearest").tolist()
        values, counts = np.unique(y, return_counts=True)
        if 2 * counts.max() >= len(y):
            return cls()
        scale = (high - low) / 2.563  # 1 for a standard Gaussian
        return cls(median, scale, np.diff(values).min() / scale if 5 * counts.max() < len(y) else np.inf, True)


def confirm_wild(suspects: Array, residual: Array, bins: Array) -> Array:
    """Those of the suspect rows that look like errors: they are few, stand apart, and are unrelated to the inputs.

    Suspects that merely continue the tail of the other residuals are noise: the rows beyond a threshold have a median
    of twice that threshold only if their tail is too heavy to have a mean. Suspects that crowd into a bin of some
    column are structure that the chains have not yet fitted. A target far beyond either group is wild all the same.
    """
    xp, share, size = namespace(residual), float(suspects.mean()), abs(residual)
    if not share:
        return suspects
    is_noise = share > _LARGEST_SHARE or xp.median(size[suspects]) < 2 * xp.quantile(size[~suspects], 0.99)
    explained = suspects & bool(is_noise)
    for column in bins:
        sizes = to_numpy(xp.bincount(column))
        counts = to_numpy(xp.bincount(column[suspects], minlength=len(sizes)))
        chance = bdtrc(np.maximum(counts - 1, 0), sizes, share)
        explained |= suspects & move((counts > 1) & (chance < _SIGNIFICANCE / len(bins) / len(sizes)), xp)[column]
    if explained.any():
        explained &= size < _FAR * xp.median(size[explained])
    return suspects & ~explained
