"""Complex Fourier features, as a Kronecker product of pairs."""

import math
from typing import Self

import numpy as np

from tnbayes import checks
from tnbayes.backend import Array, namespace
from tnbayes.features.base import FeatureMap


class QuantizedFourier(FeatureMap):
    """`exp(i k a)` for k from -dim / 2 to dim / 2 - 1, where a is 0 at the column's minimum and turns once a period.

    The column takes log2(dim) modes of size 2 in a complex weight tensor, one for each bit of k. So a component has
    2 log2(dim) weights for it, and not dim (Wesel and Batselier 2024). Mode q holds `[1, exp(i 2^q a)]`, and the last,
    for the sign bit, holds the conjugate of that. `transform` gives all dim functions, in the order of `numpy.fft`.

    Args:
        dim: the number of frequencies M, a power of two.
        period, relative_period: as for `Fourier`.
    """

    def __init__(self, dim: int = 16, *, period: float | None = None, relative_period: float | None = None) -> None:
        self.dim = dim
        self.period = period
        self.relative_period = relative_period

    def __deepcopy__(self, memo: dict) -> Self:
        """It holds numbers alone. A model copies each candidate for each column, which shows in a small fit's time."""
        vars(twin := object.__new__(type(self))).update(vars(self))
        return twin

    def fit(self, x: Array) -> Self:
        self.dim_ = self.width_ = self._dim(2)
        if self.dim_.bit_count() > 1:
            raise ValueError(f"The dim of QuantizedFourier must be a power of two, such as 8 or 16; got {self.dim_}.")
        low, high = float(x.min()), float(x.max())
        self.offset_, self.scale_ = low, high - low if high - low > 4 * math.ulp(1.0) * max(-low, high) else math.inf
        if self.period is None:
            turns = 1 / checks.positive("relative_period", 2 if self.relative_period is None else self.relative_period)
        elif self.relative_period is None:
            turns = (high - low) / checks.positive("period", self.period)
        else:
            raise ValueError("Give QuantizedFourier a period or a relative_period, not both.")
        self.frequency_, self.n_modes_ = 2 * math.pi * turns, self.dim_.bit_length() - 1
        return self

    def basis(self, u: Array) -> Array:
        xp, half = namespace(u), self.dim_ // 2
        return xp.exp(1j * self.frequency_ * u[:, None] * ((xp.arange(self.dim_) + half) % self.dim_ - half))


def quantized_modes(angles: Array, n_modes: int) -> Array:
    """The modes of `QuantizedFourier` at angles a, (...) to (..., n_modes, 2)."""
    xp = namespace(angles)
    modes, wave = xp.ones((*angles.shape, n_modes, 2), dtype=np.complex128), xp.exp(1j * angles)
    for q in range(n_modes - 1):
        modes[..., q, 1], wave = wave, wave * wave
    modes[..., -1, 1] = wave.conj()
    return modes
