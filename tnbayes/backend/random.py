"""Counter-based random numbers: the same values on either device, on any shard of rows, and after a restart."""

import math
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, Self, TypeAlias

import numpy as np

from tnbayes.backend.arrays import Array, namespace, scipy_module

Seed: TypeAlias = Any
"""None, an integer, or NumPy's `SeedSequence`, `BitGenerator`, `Generator` or `RandomState`."""

# The constants of Philox4x64-10 (Salmon et al. 2011), which is also `numpy.random.Philox`.
_MULTIPLIERS = (0xD2E7470EE14C6C93, 0xCA5A826395121157)
_KEY_STEPS = (0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B)


@dataclass(frozen=True)
class Stream:
    """An endless sequence of random values, each a function of the key, the stream's address and its position.

    A stream has no state: asking twice gives the same values. For new ones, go to another address with `at`.
    Every transform inverts a distribution function, so position n always uses word n, whatever the parameters.
    """

    key: tuple[int, int]
    chain: int = 0
    step: int = 0
    purpose: int = 0

    @classmethod
    def from_seed(cls, random_state: Seed) -> Self:
        """The first stream of a seed. A generator is advanced, as if drawn from."""
        try:
            if isinstance(random_state, np.random.RandomState):
                random_state = random_state.randint(2**32, size=4, dtype=np.uint32)
            key = np.random.default_rng(random_state).integers(2**64, size=2, dtype=np.uint64)
        except (TypeError, ValueError) as error:
            raise type(error)(
                f"random_state must be None, a non-negative integer or a NumPy generator, got {random_state!r}."
            ) from None
        return cls((int(key[0]), int(key[1])))

    def at(self, **address: int) -> Self:
        """The independent stream with another `chain`, `step` or `purpose`."""
        return replace(self, **address)  # type: ignore[arg-type]

    def host(self) -> "np.random.Generator":
        """A NumPy generator on this stream, for small draws."""
        return np.random.Generator(self._philox(0))

    def uniform(self, shape: tuple[int, ...], xp: ModuleType = np, *, start: int = 0) -> Array:
        """The float64 values in (0, 1), ends excluded, from position `start` on."""
        (first, skip), size = divmod(start, 4), math.prod(shape)
        if xp is np:
            words = self._philox(first).random_raw(skip + size)
        else:
            words = self._blocks(first, -(-(skip + size) // 4), xp)
        return (((words[skip : skip + size] >> np.uint64(12)).astype(np.float64) + 0.5) * 2.0**-52).reshape(shape)

    def normal(self, shape: tuple[int, ...], xp: ModuleType = np, *, start: int = 0) -> Array:
        """Standard normal values."""
        return scipy_module("special", xp).ndtri(self.uniform(shape, xp, start=start))

    def gamma(self, concentration: Array, *, start: int = 0) -> Array:
        """One gamma value of unit rate for each concentration."""
        xp = namespace(concentration)
        uniform = self.uniform(concentration.shape, xp, start=start)
        return scipy_module("special", xp).gammaincinv(concentration, uniform)

    def truncated_normal(self, lower: Array, *, start: int = 0) -> Array:
        """One standard normal value above each lower bound."""
        xp = namespace(lower)
        special, uniform = scipy_module("special", xp), self.uniform(lower.shape, xp, start=start)
        # The tail's mass underflows beyond 37. There, x^2 / 2 - lower^2 / 2 is exponential to one part in 1,000.
        far = xp.sqrt(lower**2 - 2 * xp.log(uniform))
        return xp.where(lower < 35, -special.ndtri(uniform * special.ndtr(-lower)), far)

    def _philox(self, block: int) -> "np.random.Philox":
        counter = np.array([block, self.step, self.chain, self.purpose], dtype=np.uint64)
        return np.random.Philox(counter=counter, key=np.array(self.key, dtype=np.uint64))

    def _blocks(self, first: int, count: int, xp: ModuleType) -> Array:
        """The words of `_philox(first)`, as array expressions. NumPy advances the counter before it uses it."""
        a = xp.arange(first + 1, first + 1 + count, dtype=np.uint64)
        b, c, d = (xp.full(count, word, dtype=np.uint64) for word in (self.step, self.chain, self.purpose))
        for i in range(10):
            key = [np.uint64((word + i * step) % 2**64) for word, step in zip(self.key, _KEY_STEPS, strict=True)]
            (high_a, low_a), (high_c, low_c) = _wide_product(a, _MULTIPLIERS[0]), _wide_product(c, _MULTIPLIERS[1])
            a, b, c, d = high_c ^ b ^ key[0], low_c, high_a ^ d ^ key[1], low_a
        return xp.stack([a, b, c, d], axis=1).ravel()


def _wide_product(x: Array, constant: int) -> tuple[Array, Array]:
    """The high and the low 64 bits of a product of 64-bit words."""
    half, mask = np.uint64(32), np.uint64(2**32 - 1)
    high, low = (np.uint64(part) for part in divmod(constant, 2**32))
    middle = (x >> half) * low + ((x & mask) * low >> half)
    carry = (x & mask) * high + (middle & mask)
    return (x >> half) * high + (middle >> half) + (carry >> half), x * np.uint64(constant)
