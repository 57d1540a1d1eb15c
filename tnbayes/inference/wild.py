"""Telling wild targets, which are errors, from extreme ones, which are signal."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import bdtrc

from tnbayes.backend import Array, namespace, to_numpy
from tnbayes.backend.arrays import order_statistics
from tnbayes.backend.shards import each, first_rows, gathered, marginal, total
from tnbayes.inference.bins import bin_sums
from tnbayes.inference.varying_noise import WILD

_LARGEST_SHARE = 0.12
_SIGNIFICANCE = 1e-3
_FAR = 30


class Target(NamedTuple):
    """What the varying noise needs to know of a standardised target."""

    centre: float = 0.0
    scale: float = 1.0
    resolution: float = np.inf  # of its values, in units of `scale`
    can_be_wild: bool = False

    def standardise(self, y: np.ndarray) -> np.ndarray:
        return (y - self.centre) / self.scale

    @classmethod
    def of(cls, y: np.ndarray) -> Self:
        """Robust units, unless half of the targets are one value: the others could then not be told from errors."""
        low, median, high = np.quantile(y, [0.1, 0.5, 0.9], method="nearest").tolist()
        values, counts = np.unique(y, return_counts=True)
        if 2 * counts.max() >= len(y):
            return cls()
        scale = (high - low) / 2.563  # 1 for a standard Gaussian
        return cls(median, scale, float(np.diff(values).min()) / scale if 5 * counts.max() < len(y) else np.inf, True)


class Verdicts(NamedTuple):
    """Sorted positions of rows."""

    wild: np.ndarray = np.zeros(0, np.intp)
    acquitted: np.ndarray = np.zeros(0, np.intp)  # once suspects, which must be fitted from then on


def judge_suspects(earlier: Verdicts, labels: Sequence[Array], residual: Array, bins: Array) -> Verdicts:
    """The suspects are the rows that most of some chains label as wild."""
    is_suspect = each(_is_suspect, *labels)
    positions, sizes, own_bins = map(to_numpy, gathered(_suspects, is_suspect, residual, bins, first_rows(residual)))
    if not len(positions):
        return Verdicts(positions, earlier.acquitted)
    others, counts = marginal(each(_other_sizes, is_suspect, residual)), to_numpy(total(_bin_counts, bins))
    is_wild = _look_like_errors(sizes, own_bins.T, float(order_statistics(others, 0.99)) if len(others) else 0, counts)
    return Verdicts(positions[is_wild], np.union1d(earlier.acquitted, positions[~is_wild]))


def _look_like_errors(sizes: np.ndarray, bins: np.ndarray, tail: float, bin_counts: np.ndarray) -> np.ndarray:
    """Errors are few, stand apart, and are unrelated to the inputs. `tail` is the 99% point of the others' residuals.

    Suspects that merely continue the tail of the other residuals are noise: the rows beyond a threshold have a median
    of twice that threshold only if their tail is too heavy to have a mean. Suspects that crowd into a bin of some
    column are structure that the chains have not yet fitted. A target far beyond either group is wild all the same.
    """
    share = len(sizes) / bin_counts[0].sum()
    explained = np.full(len(sizes), share > _LARGEST_SHARE or np.median(sizes) < 2 * tail)
    for column, n_rows in zip(bins, bin_counts.astype(np.int64), strict=True):
        counts = np.bincount(column, minlength=len(n_rows))
        chance = bdtrc(np.maximum(counts - 1, 0), n_rows, share)
        explained |= ((counts > 1) & (chance < _SIGNIFICANCE / len(bins) / np.count_nonzero(n_rows)))[column]
    if explained.any():
        explained &= sizes < _FAR * np.median(sizes[explained])
    return ~explained


def _is_suspect(*labels: Array) -> Array:
    return sum((own == WILD) / len(labels) for own in labels) > 0.5


def _suspects(is_suspect: Array, residual: Array, bins: Array, first: int) -> tuple[Array, Array, Array]:
    rows = namespace(residual).flatnonzero(is_suspect)
    return first + rows, abs(residual[rows]), bins[:, rows].T


def _other_sizes(is_suspect: Array, residual: Array) -> Array:
    return abs(residual[~is_suspect])


def _bin_counts(bins: Array) -> Array:
    return bin_sums(bins, namespace(bins).ones(bins.shape[1]))
