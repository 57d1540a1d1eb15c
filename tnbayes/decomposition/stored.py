"""Observations that lie in one array, so that any cell can be read at any time."""

import math
from abc import abstractmethod
from typing import NamedTuple, Self

import numpy as np

from tnbayes.backend import Array, Stream, namespace, require_memory, to_numpy
from tnbayes.backend.threads import Workers
from tnbayes.decomposition.observations import NothingObservedError, Observations, Products, is_in_range
from tnbayes.kernels import form_for


class Sample(NamedTuple):
    """Cells over which `sum (a A(m) - b T(m))` is an unbiased estimate of the loss `mean w (A(m) - x T(m))`."""

    indices: Array  # (N, steps, n)
    a: Array  # (tensors, steps, n)
    b: Array  # (tensors, steps, n)
    x: Array  # (tensors, steps, n); 0 where b is


class Stored(Observations):
    """What SGD and the diagnostics need.

    Attributes:
        values: `w x`.
        weights: w, or None if it is 1 everywhere.
    """

    def __init__(self, shape: tuple[int, ...], x: Array, w: Array | None, n_zeros: float, workers: Workers) -> None:
        """From stored cells, as contiguous (tensors, cells), and the number of other cells, which are zeros."""
        self.shape, self.dtype, self.xp, self.workers = shape, x.dtype, namespace(x), workers
        xp, size, real = self.xp, float(math.prod(shape)), x.real.dtype
        self.mean_weight, self.n_observed, self.units = np.ones(len(x)), np.full(len(x), size), np.ones(len(x))
        squares = self._squares(x) if w is None else None
        if squares is None or np.isnan(squares).any():
            require_memory(
                3 * x.nbytes, xp, "A tensor with holes or weights", "Pass its observed cells as a sparse one."
            )
            w = xp.where(xp.isnan(x), False, True if w is None else w)
            x, squares = xp.where(w > 0, x, 0), None
            self.n_observed = to_numpy((w > 0).sum(axis=1)) + n_zeros
            if not self.n_observed.all():
                raise NothingObservedError(self._name(self.n_observed == 0))
            self.mean_weight = (to_numpy(w.sum(axis=1, dtype=np.float64)) + n_zeros) / size
            if w.dtype == bool and (self.n_observed == size).all():
                w = None
            else:
                w = xp.multiply(w, xp.asarray(1 / self.mean_weight)[:, None], out=xp.empty(x.shape, real))
        squares = self._squares(x) if squares is None else squares
        if not is_in_range(squares, real):
            peak = to_numpy(xp.abs(x).max(axis=1)).astype(float)
            if not np.isfinite(peak).all():
                raise ValueError(
                    f"{self._name(~np.isfinite(peak))} holds infinite values. Set them to NaN to skip them."
                )
            self.units = np.where(peak > 0, peak, 1)
            x = x / xp.asarray(self.units, dtype=real)[:, None]
            squares = self._squares(x)
        if w is not None:
            x *= xp.sqrt(w)  # a copy by now
            squares = self._squares(x)
            x *= xp.sqrt(w)
        self.values, self.weights, self.is_zero = x, w, squares == 0
        self.n_stored, self.is_weighted = x.shape[1], w is not None
        self.scale = 1 / np.sqrt(squares + self.is_zero)
        self.units = self.units / self.scale

    def take(self, members: np.ndarray) -> Self:
        if len(self) in (1, len(members)):
            return self
        part = object.__new__(type(self))
        vars(part).update(vars(self))
        for name in ("scale", "units", "is_zero", "mean_weight", "n_observed"):
            setattr(part, name, getattr(self, name)[members])
        index = self.xp.asarray(members)
        part.values, part.weights = self.values[index], None if self.weights is None else self.weights[index]
        return part

    def mttkrps(self, width: int, pair_width: int, free: tuple[int, ...]) -> tuple[Products, Products | None, float]:
        rows, common_weight = self.weight_products(pair_width, free) if self.is_weighted else (None, 0.0)
        return self.products(width, free), rows, common_weight

    def cells(self) -> Array:
        """The stored x, times `scale` and `units`: as the user gave them, with 0 for missing."""
        factor = self.xp.asarray(self.scale * self.units, dtype=self.values.real.dtype)[:, None]
        return (self.values if self.weights is None else divide(self.values, self.weights)) * factor

    def _squares(self, values: Array) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return to_numpy(form_for("contractions", values).sum_of_squares(values, self.workers))

    def _name(self, which: np.ndarray) -> str:
        return "tensor" if len(which) == 1 else f"tensors[{np.argmax(which)}]"

    @abstractmethod
    def products(self, width: int, free: tuple[int, ...]) -> Products:
        """MTTKRPs of `w x`."""

    @abstractmethod
    def weight_products(self, width: int, free: tuple[int, ...]) -> tuple[Products, float]:
        """MTTKRPs of the weights less a common weight, and that weight."""

    @abstractmethod
    def sample(self, n_steps: int, n_cells: int, stream: Stream) -> Sample:
        """Random cells for each of some steps, the same ones for every tensor."""

    @abstractmethod
    def split(self, share: float, stream: Stream) -> tuple[Stored, Stored]:
        """One tensor without a random share of its cells, and with only those."""

    @abstractmethod
    def compress(self, bases: list[Array], core: Array, with_data: bool) -> Array:
        """`w (Tucker(core, bases) - scale x)`, or without x, times the bases' adjoints in every mode. One tensor."""


def divide(values: Array, weights: Array) -> Array:
    """With 0 where both are 0."""
    return values / (weights + (weights == 0))
